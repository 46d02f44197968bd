//! A team leaves the bot running for a month, and neither mutes it nor misses anything.
//!
//! `cargo test --test all conversations::month -- --nocapture` prints its figures.

use loopbot_model::{Timestamp, time};

use super::team::*;
use crate::fakes::Seen;

/// Midnight in Berlin. The clocks go back in the night to day 15, after which its hours are one less than those here.
const DAY_0: &str = "2026-10-09T22:00:00Z";
const DAYS: u32 = 30;

/// In each chat, with the 30 digests.
const MOST_POSTS: usize = 75;
const MOST_EDITS: usize = 80;
const MOST_RINGING: usize = 18;

struct Month {
    team: Team,
    pager: Endpoint,
    /// The last due time that has passed.
    at: Timestamp,
    /// How many messages of each chat people have caught up with.
    read: [usize; 2],
}

fn at(day: u32, hour: u32) -> Timestamp {
    utc(DAY_0) + HOUR * (24 * day + hour)
}

impl Month {
    async fn start() -> Self {
        let mut team = Team::new().await;
        team.add_config("timezone = \"Europe/Berlin\"\n[digest]\nschedule = \"0 9 * * *\"\nchannel = \"ops\"");
        team.add_loop(&Self::manifest());
        team.clock.advance_to(at(0, 0) + MINUTE);
        let pager = Endpoint::start().await;
        team.add_config(&format!(
            "[pagers.main]\nkind = 'pagerduty'\nkey_env = 'HOOK_TOKEN'\napi_url = '{}'",
            pager.url
        ));
        team.add_rota(&["ana", "bo", "ana", "bo", "ana", "bo"], 7 * 24);
        let chain = "[{ channel = 'alerts' }, { role = 'primary', after = '5m' }, { pager = 'main', after = '10m' }]";
        team.edit_config("escalate_to = \"alerts\"", &format!("escalate_to = {chain}"));
        team.serve().await;
        team.has_read_the_rota().await;
        Self { team, pager, at: at(0, 0), read: [0, 0] }
    }

    fn manifest() -> String {
        // A card that expired at a due time would race that time's run, and the figures would vary.
        health().replace("expires: 4h", "expires: 4h 20m")
    }

    /// Lets each due time come, up to and with this one.
    async fn until(&mut self, day: u32, hour: u32) {
        self.team.at_rest().await;
        self.read = self.team.rooms().map(|room| room.fake.messages().len());
        while self.at < at(day, hour) {
            // Reminders and expiries come between due times, as they would on a clock that does not jump.
            self.team.clock.advance_to(self.at + 45 * MINUTE);
            self.team.at_rest().await;
            self.at += HOUR;
            self.team.go_to(self.at).await;
        }
    }

    /// What a chat has posted in the latest stretch, apart from digests.
    fn news(&self, here: usize) -> Vec<Seen> {
        let all = self.team.rooms()[here].fake.messages().split_off(self.read[here]);
        all.into_iter().filter(|seen| seen.private_to.is_none() && !seen.text.starts_with("📋")).collect()
    }

    /// Asserts that the latest stretch has brought both chats a new message, and gives Slack's and Telegram's.
    #[track_caller]
    fn heard(&self, channel: Ids, pieces: &[&str]) -> [Seen; 2] {
        let found = [0, 1].map(|here| {
            let fits = |seen: &Seen| pieces.iter().all(|piece| seen.text.contains(piece)) && !seen.is_file;
            self.news(here).into_iter().rfind(|seen| seen.chat == self.team.rooms()[here].id(channel) && fits(seen))
        });
        let [Some(in_slack), Some(in_telegram)] = found else {
            panic!("by {}, nobody has heard {pieces:?}, only {:#?}", self.at, lines(&self.news(1)));
        };
        [in_slack, in_telegram]
    }

    #[track_caller]
    fn woken_by(&self, channel: Ids, pieces: &[&str]) -> [Seen; 2] {
        let copies = self.heard(channel, pieces);
        assert!(!copies[1].is_silent, "{pieces:?} did not ring");
        copies
    }

    #[track_caller]
    fn heard_nothing(&self) {
        assert_eq!([0, 1].map(|here| lines(&self.news(here))), [[""; 0]; 2], "by {}", self.at);
    }

    async fn press(&self, who: Ids, copies: &[Seen; 2], label: &str) {
        // Ana lives in Slack, and Bo in Telegram.
        let here = usize::from(who.slack == BO.slack);
        self.team.rooms()[here].press(who, &copies[here], label).await;
        self.team.at_rest().await;
    }

    /// A fault comes after a quiet spell, and the very next run rings with a card.
    async fn breaks(&mut self, (day, hour): (u32, u32), host: &str, key: &str, title: &str) -> [Seen; 2] {
        self.until(day, hour - 1).await;
        self.team.fault(host, key, "high", title);
        self.until(day, hour).await;
        self.calls_for_whoever_is_on_call(OPS, &[title, &format!("Runs on {host}")])
    }

    /// Ana and Bo take a week each.
    #[track_caller]
    fn calls_for_whoever_is_on_call(&self, channel: Ids, pieces: &[&str]) -> [Seen; 2] {
        let on_call = [ANA, BO][(self.at - at(0, 0)).num_weeks() as usize % 2];
        let copies = self.woken_by(channel, pieces);
        assert_eq!([copies[0].mentions(), copies[1].mentions()], [[on_call.slack], [on_call.telegram]]);
        copies
    }

    async fn digest_says(&self, pieces: &[&str]) {
        for room in self.team.rooms() {
            says(&room.sees("📋").await.text, pieces);
        }
    }
}

fn lines(posts: &[Seen]) -> Vec<String> {
    let line = |seen: &Seen| {
        format!("{} {}", if seen.is_silent { "  " } else { "🔔" }, seen.text.lines().next().unwrap_or(""))
    };
    posts.iter().map(line).collect()
}

#[tokio::test]
async fn in_a_month_nothing_is_missed_and_little_rings() {
    let mut month = Month::start().await;
    a_low_finding_that_will_last(&mut month).await;
    a_fault_that_is_fixed(&mut month).await;
    a_plan_that_is_rejected(&mut month).await;
    a_week_of_nightly_flapping(&mut month).await;
    maintenance_across_the_clock_change(&mut month).await;
    a_day_of_failing_inspections(&mut month).await;
    a_card_that_nobody_answers(&mut month).await;
    a_broken_edit(&mut month).await;
    hours_of_downtime(&mut month).await;
    a_disk_that_fills_slowly(&mut month).await;
    month.until(DAYS, 0).await;
    month.digest_says(&["1 thing needs a person · 2 hosts checked", "old kernel · 28 d"]).await;

    let Month { team, pager, .. } = month;
    let pages: Vec<_> =
        pager.calls().iter().filter_map(|call| Some(call["payload"]["summary"].as_str()?.to_owned())).collect();
    assert_eq!(pages, ["health · nobody has answered: web1 · certificate expires"], "nothing else paged");
    assert_eq!(
        team.ledger(),
        ["web1.disk", "web2.nginx", "web1.cert", "web2.inodes", "web2.disk"],
        "just what was approved"
    );
    let times = team.times_run("health").await;
    let state = team.state("health").await;
    let due: Vec<_> = (1..=24 * DAYS).map(|hour| at(0, hour)).collect();
    // During the pause, and while the bot was down.
    let is_excused = |time: &Timestamp| (at(15, 1)..=at(15, 4)).contains(time) || (at(26, 2)..at(26, 7)).contains(time);
    assert_eq!(times, due.iter().copied().filter(|time| !is_excused(time)).collect::<Vec<_>>());
    assert_eq!((state.skipped, state.missed_in_all, due.len() - times.len()), (4, 5, 9));
    assert!(team.runs("health").await.iter().all(|run| run.state.is_over()));
    let files = team.path("data/.triage/health").read_dir().unwrap().count();
    assert_eq!(files, DAYS as usize + 1, "a triage file a day, and last-run.txt");

    println!("{} due: {} runs, {} skipped, {} missed", due.len(), times.len(), state.skipped, state.missed_in_all);
    for room in team.rooms() {
        let posts = [room.posts(OPS), room.posts(ALERTS)].concat();
        let digests = room.count(OPS, "📋");
        let edits = posts.iter().map(|seen| seen.edits).sum::<usize>();
        println!("{}: {} posts, of which {digests} digests; {edits} edits", room.platform, posts.len());
        assert!(posts.len() <= MOST_POSTS && digests == DAYS as usize);
        assert!(edits <= MOST_EDITS);
    }
    let posts = [OPS, ALERTS].into_iter().flat_map(|channel| team.telegram.posts(channel));
    let ringing: Vec<_> =
        posts.filter(|seen| !seen.is_silent).filter_map(|seen| Some(seen.text.lines().next()?.to_owned())).collect();
    println!("{} of Telegram's rang (Slack cannot post silently): {ringing:#?}", ringing.len());
    assert!(ringing.len() <= MOST_RINGING);
    team.finish().await;
}

async fn a_low_finding_that_will_last(month: &mut Month) {
    month.until(0, 13).await;
    month.heard_nothing();
    month.digest_says(&["Nothing needs a person", "No findings."]).await;
    month.team.fault("web1", "kernel", "low", "old kernel");
    month.until(0, 14).await;
    month.heard(OPS, &["New: LOW · web1 · old kernel"]);
    month.heard(OPS, &["No plan for LOW", "It takes a reboot"]);
    month.until(2, 9).await;
    month.heard_nothing();
}

async fn a_fault_that_is_fixed(month: &mut Month) {
    let card = month.breaks((2, 11), "web1", "disk", "disk is full").await;
    month.press(ANA, &card, "Approve").await;
    month.until(3, 9).await;
    month.heard_nothing();
    month.digest_says(&["Fixed: Fix disk on web1 (approved by ana)"]).await;
}

async fn a_plan_that_is_rejected(month: &mut Month) {
    let card = month.breaks((4, 15), "web2", "memory", "memory is short").await;
    month.press(BO, &card, "Reject").await;
    month.until(5, 11).await;
    month.heard_nothing();
    month.digest_says(&["2 things need a person", "memory is short"]).await;
    month.team.cure("web2", "memory");
    month.until(5, 12).await;
    month.heard(OPS, &["Resolved", "memory is short"]);
}

async fn a_week_of_nightly_flapping(month: &mut Month) {
    for night in 6..13 {
        month.until(night, 2).await;
        month.team.fault("web2", "load", "medium", "load is high");
        month.until(night, 3).await;
        match night {
            6 => _ = month.heard(OPS, &["New", "load is high"]),
            7 => _ = month.heard(OPS, &["Back again", "load is high"]),
            8 => _ = month.heard(OPS, &["Flapping", "load is high"]),
            _ => month.heard_nothing(),
        }
        month.team.cure("web2", "load");
    }
    month.until(12, 9).await;
    month.heard_nothing();
    month.digest_says(&["Repeat offenders: web2 load (7 times in 30 days)"]).await;
    month.until(14, 20).await;
    month.heard(OPS, &["Resolved", "stayed away for two days"]);
}

async fn maintenance_across_the_clock_change(month: &mut Month) {
    month.team.slack.ask(ANA, "snooze web2 13h 30m new disks").await;
    month.team.fault("web2", "nginx", "high", "nginx is down");
    month.until(15, 0).await;
    month.heard_nothing();
    month.team.slack.ask(ANA, "pause health rebooting the switch").await;
    month.until(15, 4).await;
    month.team.slack.ask(ANA, "resume health").await;
    month.until(15, 9).await;
    month.heard_nothing();
    assert_eq!(month.team.slack.count(OPS, "📋"), 15, "it is only 08:00 in Berlin");
    // Nobody has started nginx again.
    month.until(15, 10).await;
    assert_eq!(month.team.slack.count(OPS, "📋"), 16);
    month.press(BO, &month.calls_for_whoever_is_on_call(OPS, &["nginx is down", "Runs on web2"]), "Approve").await;
}

async fn a_day_of_failing_inspections(month: &mut Month) {
    month.until(17, 12).await;
    month.heard_nothing();
    month.team.write("blind", "");
    month.until(17, 13).await;
    month
        .press(ANA, &month.calls_for_whoever_is_on_call(ALERTS, &["Could not check", "web1", "web2"]), "Acknowledge")
        .await;
    month.until(18, 12).await;
    month.heard_nothing();
    month.digest_says(&["0 of 2 hosts checked; not checked: web1", "old kernel"]).await;
    month.team.remove("blind");
    month.until(18, 13).await;
    month.heard(OPS, &["Resolved", "Could not check"]);
}

async fn a_card_that_nobody_answers(month: &mut Month) {
    month.breaks((20, 2), "web1", "cert", "certificate expires").await;
    month.team.go_on(15 * MINUTE).await;
    let page = month.calls_for_whoever_is_on_call(ALERTS, &["nobody has answered", "certificate expires"]);
    month.team.go_on(10 * MINUTE).await;
    assert_eq!(month.team.rooms().map(|room| room.count(ANA, "nobody has answered")), [1, 1]);
    month.pager.call(&month.team, 1).await;
    // Ana sees that it can wait until the morning.
    month.press(ANA, &page, "Acknowledge").await;
    month.until(20, 8).await;
    month.press(ANA, &month.heard(OPS, &["certificate expires", "Runs on web1"]), "Approve").await;
    assert_eq!(month.pager.call(&month.team, 3).await["event_action"], "resolve");
}

async fn a_broken_edit(month: &mut Month) {
    month.until(23, 16).await;
    month.heard_nothing();
    month.team.add_loop(&Month::manifest().replace("expires:", "expirs:"));
    for room in month.team.rooms() {
        room.alert("its manifest has a mistake").await;
    }
    month.press(BO, &month.woken_by(ALERTS, &["expirs", "Its last good version goes on"]), "Acknowledge").await;
    month.until(24, 9).await;
    month.heard_nothing();
    month
        .team
        .deploys("health", || month.team.add_loop(&Month::manifest().replace("All is well", "All is fine")))
        .await;
    month.team.at_rest().await;
    month.heard(ALERTS, &["health has recovered", "its manifest has a mistake"]);
}

async fn hours_of_downtime(month: &mut Month) {
    month.until(26, 1).await;
    month.heard_nothing();
    month.team.crash().await;
    month.team.fault("web2", "inodes", "high", "no inodes left");
    month.at = at(26, 7);
    month.team.clock.advance_to(month.at + 5 * MINUTE);
    month.team.serve().await;
    month.team.at_rest().await;
    month.heard(OPS, &["loopbot is back", "away for 6 h", "health missed"]);
    month.woken_by(ALERTS, &["missed its schedule"]);
    month.press(BO, &month.calls_for_whoever_is_on_call(OPS, &["no inodes left", "Runs on web2"]), "Approve").await;
    month.until(26, 10).await;
    month.heard(ALERTS, &["loopbot has recovered", "missed its schedule"]);
    month.digest_says(&["scheduled runs missed"]).await;
}

/// The loop's script stands in for host-health, and asks the real forecast about the measurements that the bot has kept.
async fn a_disk_that_fills_slowly(month: &mut Month) {
    for hour in 0..60 {
        let percent = 40.0 + 1.75 * f64::from(hour.max(20) - 20);
        let series = month.team.read().await.series(&"web2".into(), Timestamp::UNIX_EPOCH).await.expect("measurements");
        let points = series.iter().flat_map(|series| &series.points);
        let earlier: Vec<_> = points.map(|(at, value)| (time::between(*at, month.at + HOUR), *value)).collect();
        let hours = loopbot_health::hours_until_full(&earlier, percent, None).filter(|hours| *hours <= 24.0);
        month.team.measure("web2", percent);
        hours
            .iter()
            .for_each(|hours| month.team.fault("web2", "disk", "medium", &format!("full in about {hours:.0} hours")));
        month.until(27, hour).await;
        if hours.is_some() {
            assert_eq!(percent, 59.25, "the first hour at which less than a day is left");
            month.team.measure("web2", 30.0);
            let card = month.heard(OPS, &["full in about 23 hours", "Runs on web2"]);
            assert!(card[0].mentions().is_empty() && month.news(1).iter().any(|seen| seen.is_file));
            return month.press(BO, &card, "Approve").await;
        }
    }
    panic!("nobody saw it coming");
}
