//! The bot when nobody asks: hours pass, and hosts fall ill.

use std::fs;
use std::time::Duration;

use loopbot_model::{LoopState, RunSummary, Timestamp};
use loopbot_service::Clock;
use serde_json::json;

use super::{HOUR, MINUTE, Team};

impl Team {
    /// Something for `scan` and `health` to find.
    pub fn fault(&self, host: &str, key: &str, severity: &str, title: &str) {
        let finding = json!({"key": key, "severity": severity, "title": title, "host": host});
        self.write(&format!("faults/{host}.{key}"), &format!("{finding}\n"));
    }

    /// From now on, inspections measure this on a host's disk.
    pub fn measure(&self, host: &str, percent: f64) {
        let measurement = json!({"key": "disk", "value": percent, "unit": "%", "limit": 90});
        self.write(&format!("measured-{host}"), &format!("{measurement}\n"));
    }

    /// Gives the role `primary` a calendar in a file, in which these people take turns of so many hours from now on.
    pub fn add_rota(&self, people: &[&str], hours: u32) {
        let event = |(nth, name): (u32, &&str)| {
            let [start, end] =
                [nth, nth + 1].map(|turn| (self.clock.now() + HOUR * (turn * hours) - MINUTE).format("%Y%m%dT%H%M00Z"));
            format!("BEGIN:VEVENT\nUID:{nth}\nDTSTART:{start}\nDTEND:{end}\nSUMMARY:{name}\nEND:VEVENT\n")
        };
        let events: String = (0..).zip(people).map(event).collect();
        self.write("rota.ics", &format!("BEGIN:VCALENDAR\nVERSION:2.0\n{events}END:VCALENDAR\n"));
        self.add_config("[roles.primary]\ncalendar = 'rota.ics'");
    }

    pub async fn has_read_the_rota(&self) {
        let has_one = async || self.rows("marks WHERE name = 'rotas'").await > 0;
        self.clock.until("the rota", async || has_one().await.then_some(())).await;
    }

    pub fn cure(&self, host: &str, key: &str) {
        self.remove(&format!("faults/{host}.{key}"));
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).expect(name);
    }

    /// A heartbeat, without waiting a real second for it.
    pub async fn beat(&self) {
        self.bot().does(async |service| service.scheduler.beat().await).await;
    }

    /// The warnings that `status` and `health` begin with.
    pub async fn troubles(&self) -> String {
        let status = loopbot_chat::command::Query::Status { name: None };
        let reply = self
            .bot()
            .does(async move |service| service.queries.answer(&status, loopbot_service::Depth::Json).await)
            .await;
        reply.json["warnings"].as_array().expect("a list").iter().map(ToString::to_string).collect()
    }

    /// Waits until no run can move and nothing is left to send.
    pub async fn at_rest(&self) {
        let is_idle = async || !self.read().await.has_work(self.clock.now()).await.expect("runs");
        self.clock.until("the runs to end or wait", async || is_idle().await.then_some(())).await;
        self.delivered().await;
    }

    /// Jumps to a time, and waits for all that comes of it.
    pub async fn go_to(&self, at: Timestamp) {
        self.clock.advance_to(at);
        self.beat().await;
        self.at_rest().await;
    }

    pub async fn go_on(&self, span: Duration) {
        self.go_to(self.clock.now() + span).await;
    }

    pub fn next_full_hour(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + HOUR * u32::try_from(self.clock.now().timestamp() / 3600 + 1).expect("a near time")
    }

    /// Goes to each of the next few full hours.
    pub async fn hours(&self, count: u32) {
        for _ in 0..count {
            self.go_to(self.next_full_hour()).await;
        }
    }

    /// Waits for the bot to notice, by itself, a new good version of a loop.
    pub async fn deploys(&self, name: &str, edit: impl FnOnce()) {
        let version = async || self.read().await.last_good(&name.into()).await.expect("a readable version");
        let old = version().await;
        edit();
        self.clock.until("a new version", async || (version().await != old).then_some(())).await;
    }

    /// Newest first.
    pub async fn runs(&self, name: &str) -> Vec<RunSummary> {
        self.read().await.runs(Some(&name.into()), u32::MAX).await.expect("runs")
    }

    /// The times that a loop's schedule has made runs for, oldest first.
    pub async fn times_run(&self, name: &str) -> Vec<Timestamp> {
        let mut tx = self.read().await;
        let mut times = Vec::new();
        for run in self.runs(name).await.iter().rev() {
            if let loopbot_model::Trigger::Schedule { due } = tx.run(run.name.id).await.expect("a run").run.trigger {
                times.push(due);
            }
        }
        times
    }

    pub async fn state(&self, name: &str) -> LoopState {
        self.read().await.loop_state(&name.into()).await.expect("a readable state").expect("a loop that is known")
    }

    /// Makes every write to a table fail, as a full disk would, or mends that.
    pub async fn jam(&self, table: &'static str, is_jammed: bool) {
        let url = format!("sqlite://{}", self.path("data/loopbot.db").display());
        let db = sqlx::AnyPool::connect(&url).await.expect("the database");
        let sql = match is_jammed {
            true => {
                format!("CREATE TRIGGER jam BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
            }
            false => "DROP TRIGGER jam".into(),
        };
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&db).await.expect("a change of the schema");
        db.close().await;
    }

    /// Until it is dropped, the bot's writes hang.
    pub async fn write_lock(&self) -> loopbot_store::Tx {
        self.store.write().await.expect("the write lock")
    }
}
