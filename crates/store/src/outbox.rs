//! Messages on their way out. A row holds what a message should say now, and what has been posted of it.

use loopbot_model::message::{ChangeList, Message};
use loopbot_model::{Address, ChannelName, PersonName, Platform, RunId, Sha256, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as, query_scalar};

use crate::codec::{damaged, encode, millis, timestamp};
use crate::{Result, Table, Tx};

/// No message is put off for this long. If one seems to be, the clock has gone back, and the message is due.
const LONGEST_DELAY_MS: i64 = 90_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutboxMessage {
    /// A later message with the same key edits this one.
    pub key: String,
    pub to: Recipient,
    pub content: Content,
    pub priority: Priority,
    /// The key of the message that this one is threaded under.
    pub under: Option<String>,
    pub run: Option<RunId>,
    /// If this is set, the message only edits what was posted before. If nothing was posted, nothing is sent.
    pub edit_only: bool,
    /// This is set for a notice of changed findings that may be merged with others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeList>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipient {
    /// The channel is looked up at sending time, so that correcting the config also corrects the queued messages.
    Channel(ChannelName),
    Person(PersonName),
    Reply {
        address: Address,
        /// The message that this replies to, if that is in the same chat.
        message: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Message(Message),
    Report(RunId),
    /// All of a run's findings, as a file.
    Findings(RunId),
    /// A chart of a host's measurements, or of the one with this key.
    Chart(loopbot_model::HostName, Option<String>),
}

/// The order in which messages are sent. The lowest number goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    /// The answer to what someone has typed.
    Reply = -1,
    /// A card or an escalation that waits for a person.
    Card = 0,
    /// A card or an escalation that has been answered, and must lose its buttons.
    Closing = 1,
    /// A change in a high finding, or a reminder.
    Urgent = 2,
    Routine = 3,
    Spare = 4,
}

/// An outbox message on one platform, with the state of its delivery.
#[derive(Debug, Clone)]
pub struct OutboxRow {
    pub outgoing: OutboxMessage,
    pub platform: Platform,
    pub seq: i64,
    pub revision: i64,
    pub not_before: Timestamp,
    /// The error from the last attempt.
    pub error: Option<String>,
    pub posted: Postings,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Postings {
    pub parts: Vec<PostedPart>,
    /// Copies of the last part whose post was never confirmed, and which a press has revealed.
    pub strays: Vec<PostedPart>,
    /// The ids of copies that can no longer be edited.
    pub lost: Vec<String>,
    /// Where the first part was sent. For a person in Slack, that is not the chat that it arrived in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_to: Option<Address>,
    /// How often the platform has found a part too long.
    #[serde(default)]
    pub halvings: u32,
    /// The time since which the config has had no address for this message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unaddressed_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PostedPart {
    pub chat: String,
    pub id: String,
    /// The digest of this part's current content, if that is known.
    pub says: Option<Sha256>,
}

/// The messages that wait on a platform where an attempt has failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backlog {
    pub platform: Platform,
    pub count: usize,
    pub error: String,
}

type OutboxColumns = (String, i64, i64, i64, Option<String>, String);

impl OutboxMessage {
    /// Returns the id of the run or escalation that this message is kept with. An escalation, whose key is
    /// `escalation:ID:HOP`, may outlast many runs.
    fn owner(&self) -> Option<String> {
        let escalation = self.key.strip_prefix("escalation:").and_then(|rest| rest.split(':').next());
        escalation.map(str::to_owned).or(self.run.map(|run| run.to_string()))
    }
}

impl Recipient {
    fn lane(&self) -> String {
        match self {
            Self::Channel(name) => format!("channel:{name}"),
            Self::Person(name) => format!("person:{name}"),
            Self::Reply { address, .. } => format!("chat:{}", address.chat),
        }
    }
}

impl Tx {
    /// Decodes a row. Returns `None` if there is no row, or if it cannot be read.
    fn read_outbox_row(&self, platform: Platform, row: Option<OutboxColumns>) -> Result<Option<OutboxRow>> {
        let Some((body, seq, revision, not_before, error, posted)) = row else { return Ok(None) };
        let Some(outgoing) = self.decode_or_skip(Table::Outbox, &body)? else { return Ok(None) };
        let Some(posted) = self.decode_or_skip(Table::Outbox, &posted)? else { return Ok(None) };
        Ok(Some(OutboxRow { outgoing, platform, seq, revision, not_before: timestamp(not_before)?, error, posted }))
    }

    /// Queues a message, unless it is identical to the last one with its key.
    pub async fn send(&mut self, platform: Platform, outgoing: &OutboxMessage) -> Result<()> {
        self.has_messages = true;
        let write = query(
            "INSERT INTO outbox (letter_key, platform, seq, lane, priority, revision, pending, shown, not_before, body, posted, owner)
             VALUES ($1, $2, (SELECT COALESCE(MAX(seq), 0) + 1 FROM outbox), $3, $4, 1, 1, 0, 0, $5, $6, $7)
             ON CONFLICT (letter_key, platform) DO UPDATE
             SET lane = excluded.lane, priority = excluded.priority, body = excluded.body,
                 revision = outbox.revision + 1, pending = 1, idle_since = NULL
             WHERE outbox.body <> excluded.body",
        )
        .bind(&outgoing.key)
        .bind(platform.as_str())
        .bind(outgoing.to.lane())
        .bind(outgoing.priority as i64)
        .bind(encode(outgoing)?)
        .bind(encode(&Postings::default())?)
        .bind(outgoing.owner());
        write.execute(self.db()).await?;
        Ok(())
    }

    /// Like [`Self::send`], but only if this platform already has a message with this key.
    pub async fn revise(&mut self, platform: Platform, outgoing: &OutboxMessage) -> Result<()> {
        let write = query(
            "UPDATE outbox SET lane = $3, priority = $4, body = $5, revision = revision + 1, pending = 1, idle_since = NULL
             WHERE letter_key = $1 AND platform = $2 AND body <> $5",
        );
        let write = write.bind(&outgoing.key).bind(platform.as_str()).bind(outgoing.to.lane());
        write.bind(outgoing.priority as i64).bind(encode(outgoing)?).execute(self.db()).await?;
        Ok(())
    }

    /// Returns the first message that is due for each recipient, and whether anything at all is waiting.
    pub async fn next_outbox_rows(&mut self, platform: Platform, now: Timestamp) -> Result<(Vec<OutboxRow>, bool)> {
        // Skip from lane to lane in the index. DISTINCT would read every waiting message, several times a second.
        let lanes = query_scalar(
            "WITH RECURSIVE lanes (lane) AS (
                 SELECT MIN(lane) FROM outbox WHERE platform = $1 AND pending = 1
                 UNION ALL
                 SELECT (SELECT MIN(lane) FROM outbox WHERE platform = $1 AND pending = 1 AND lane > lanes.lane)
                 FROM lanes WHERE lane IS NOT NULL
             ) SELECT lane FROM lanes WHERE lane IS NOT NULL",
        );
        let lanes: Vec<String> = lanes.bind(platform.as_str()).fetch_all(self.db()).await?;
        let mut heads = Vec::new();
        for lane in &lanes {
            let head = query_as(
                "SELECT body, seq, revision, not_before, error, posted FROM outbox
                 WHERE platform = $1 AND pending = 1 AND lane = $2 AND (not_before <= $3 OR not_before > $4)
                 ORDER BY priority, seq LIMIT 1",
            );
            let head = head
                .bind(platform.as_str())
                .bind(lane)
                .bind(millis(now))
                .bind(millis(now) + LONGEST_DELAY_MS)
                .fetch_optional(self.db())
                .await?;
            heads.extend(self.read_outbox_row(platform, head)?);
        }
        heads.sort_by_key(|head| (head.outgoing.priority, head.seq));
        Ok((heads, !lanes.is_empty()))
    }

    /// Returns the other messages that wait for the same recipient and whose keys start with `prefix`, most urgent first.
    pub async fn rows_behind(&mut self, head: &OutboxRow, prefix: &str, most: u32) -> Result<Vec<OutboxRow>> {
        let select = query_as(
            "SELECT body, seq, revision, not_before, error, posted FROM outbox
             WHERE platform = $1 AND pending = 1 AND lane = $2 AND seq <> $3 AND letter_key LIKE $4
             ORDER BY priority, seq LIMIT $5",
        );
        let select = select.bind(head.platform.as_str()).bind(head.outgoing.to.lane()).bind(head.seq);
        let rows = select.bind(format!("{prefix}%")).bind(i64::from(most)).fetch_all(self.db()).await?;
        rows.into_iter().filter_map(|row| self.read_outbox_row(head.platform, Some(row)).transpose()).collect()
    }

    pub async fn outbox_row(&mut self, platform: Platform, key: &str) -> Result<Option<OutboxRow>> {
        let select = query_as(
            "SELECT body, seq, revision, not_before, error, posted FROM outbox WHERE letter_key = $1 AND platform = $2",
        );
        let row = select.bind(key).bind(platform.as_str()).fetch_optional(self.db()).await?;
        self.read_outbox_row(platform, row)
    }

    /// Finds the message of which a part has been posted with this id. No index helps, so the newest are tried first.
    pub async fn outbox_row_posted_as(
        &mut self,
        platform: Platform,
        chat: &str,
        id: &str,
    ) -> Result<Option<OutboxRow>> {
        let select = query_as(
            "SELECT body, seq, revision, not_before, error, posted FROM outbox
             WHERE platform = $1 AND posted LIKE $2 ORDER BY seq DESC LIMIT 1",
        );
        let pattern = format!(r#"%"chat":"{chat}","id":"{id}"%"#);
        let row = select.bind(platform.as_str()).bind(pattern).fetch_optional(self.db()).await?;
        self.read_outbox_row(platform, row)
    }

    /// Stores how an attempt went. `finished` holds only for the revision that was attempted.
    pub async fn save_outbox_row(&mut self, row: &OutboxRow, finished: bool) -> Result<()> {
        let mut posted = row.posted.clone();
        let stored =
            self.outbox_row(row.platform, &row.outgoing.key).await?.map(|now| now.posted.strays).unwrap_or_default();
        let known: Vec<_> =
            posted.parts.iter().chain(&posted.strays).map(|part| &part.id).chain(&posted.lost).cloned().collect();
        posted.strays.extend(stored.into_iter().filter(|stray| !known.contains(&stray.id)));
        let shown = finished && row.error.is_none() && !posted.parts.is_empty();
        query(
            "UPDATE outbox SET posted = $3, not_before = $4, error = $5,
                 pending = CASE WHEN $6 = 1 AND revision = $7 THEN 0 ELSE 1 END,
                 shown = CASE WHEN $8 = 1 THEN 1 ELSE shown END
             WHERE letter_key = $1 AND platform = $2",
        )
        .bind(&row.outgoing.key)
        .bind(row.platform.as_str())
        .bind(encode(&posted)?)
        .bind(millis(row.not_before))
        .bind(row.error.as_deref())
        .bind(i64::from(finished))
        .bind(row.revision)
        .bind(i64::from(shown))
        .execute(self.db())
        .await?;
        Ok(())
    }

    /// Removes a message from the outbox. What has been posted of it stays as it is, and is never edited again.
    pub async fn remove_outbox_message(&mut self, key: &str) -> Result<()> {
        query("DELETE FROM outbox WHERE letter_key = $1").bind(key).execute(self.db()).await?;
        Ok(())
    }

    /// Like [`Self::remove_outbox_message`], but on one platform only.
    pub async fn remove_outbox_row(&mut self, row: &OutboxRow) -> Result<()> {
        let delete = query("DELETE FROM outbox WHERE letter_key = $1 AND platform = $2");
        delete.bind(&row.outgoing.key).bind(row.platform.as_str()).execute(self.db()).await?;
        Ok(())
    }

    /// Makes sure that this copy of a message is edited along with the others.
    pub async fn adopt(&mut self, platform: Platform, key: &str, chat: &str, id: &str) -> Result<()> {
        let Some(OutboxRow { mut posted, .. }) = self.outbox_row(platform, key).await? else { return Ok(()) };
        if posted.parts.iter().chain(&posted.strays).any(|part| part.chat == chat && part.id == id) {
            return Ok(());
        }
        posted.strays.push(PostedPart { chat: chat.to_owned(), id: id.to_owned(), says: None });
        self.reopen(platform, key, &posted).await
    }

    async fn reopen(&mut self, platform: Platform, key: &str, posted: &Postings) -> Result<()> {
        self.has_messages = true;
        let update = query(
            "UPDATE outbox SET posted = $3, revision = revision + 1, pending = 1 WHERE letter_key = $1 AND platform = $2",
        );
        update.bind(key).bind(platform.as_str()).bind(encode(posted)?).execute(self.db()).await?;
        Ok(())
    }

    /// Whether a message has been posted in full on any platform.
    pub async fn was_shown(&mut self, key: &str) -> Result<bool> {
        let select = query_scalar("SELECT COUNT(*) FROM outbox WHERE letter_key = $1 AND shown = 1").bind(key);
        Ok(select.fetch_one(self.db()).await.map(|count: i64| count > 0)?)
    }

    /// Whether a message has been posted in full on every platform that it was queued for.
    pub async fn was_shown_everywhere(&mut self, key: &str) -> Result<bool> {
        let select = query_scalar("SELECT COALESCE(MIN(shown), 0) FROM outbox WHERE letter_key = $1").bind(key);
        Ok(select.fetch_one(self.db()).await.map(|shown: i64| shown == 1)?)
    }

    pub async fn backlog(&mut self) -> Result<Vec<Backlog>> {
        let select = query_as(
            "SELECT platform, COUNT(*), MAX(error) FROM outbox WHERE pending = 1
             GROUP BY platform HAVING COUNT(error) > 0 ORDER BY platform",
        );
        let backlog = |(platform, count, error): (String, i64, String)| {
            let platform = Platform::from_word(&platform).ok_or_else(|| damaged(platform))?;
            Ok(Backlog { platform, count: count.try_into().map_err(damaged)?, error })
        };
        select.fetch_all(self.db()).await?.into_iter().map(backlog).collect()
    }

    /// How many messages have been given up on since then, apart from replies.
    pub async fn abandoned_since(&mut self, since: Timestamp) -> Result<usize> {
        let select = query_scalar(
            "SELECT COUNT(*) FROM outbox WHERE pending = 0 AND error IS NOT NULL AND not_before >= $1 AND lane NOT LIKE 'chat:%'",
        );
        let count: i64 = select.bind(millis(since)).fetch_one(self.db()).await?;
        count.try_into().map_err(damaged)
    }

    /// Records that the platform has throttled the bot. `limit` names the rate limit, and the row's key is
    /// `PLATFORM:LIMIT`.
    pub async fn throttle(&mut self, platform: Platform, limit: &str, now: Timestamp, until: Timestamp) -> Result<()> {
        query("DELETE FROM throttles WHERE ends_at < $1").bind(millis(now)).execute(self.db()).await?;
        let upsert = query(
            "INSERT INTO throttles (platform, told_at, ends_at) VALUES ($1, $2, $3)
             ON CONFLICT (platform) DO UPDATE SET told_at = excluded.told_at, ends_at = excluded.ends_at",
        );
        let upsert = upsert.bind(format!("{platform}:{limit}"));
        upsert.bind(now.timestamp_millis()).bind(millis(until)).execute(self.db()).await?;
        Ok(())
    }

    /// Returns when a throttle ends. One that was recorded in the future is ignored, because the clock has gone back
    /// and the wait would be that much longer.
    pub async fn throttled_until(
        &mut self,
        platform: Platform,
        limit: &str,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let select = query_scalar("SELECT ends_at FROM throttles WHERE platform = $1 AND told_at <= $2");
        let until = select.bind(format!("{platform}:{limit}")).bind(millis(now)).fetch_optional(self.db()).await?;
        until.map(timestamp).transpose()
    }

    /// Records a chat's new id, and returns whether the move was unknown until now.
    pub async fn move_chat(&mut self, platform: Platform, from: &str, to: &str) -> Result<bool> {
        let insert =
            query("INSERT INTO chat_moves (platform, old_chat, new_chat) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        Ok(insert.bind(platform.as_str()).bind(from).bind(to).execute(self.db()).await?.rows_affected() == 1)
    }

    /// Queues the messages in this chat that still wait for a person, to be posted afresh.
    pub async fn post_cards_again(&mut self, platform: Platform, chat: &str) -> Result<()> {
        let select = query_as("SELECT letter_key, posted FROM outbox WHERE platform = $1 AND priority = $2");
        let cards: Vec<(String, String)> =
            select.bind(platform.as_str()).bind(Priority::Card as i64).fetch_all(self.db()).await?;
        for (key, posted) in cards {
            let posted: Option<Postings> = self.decode_or_skip(Table::Outbox, &posted)?;
            if posted.is_some_and(|posted| posted.parts.iter().any(|part| part.chat == chat)) {
                self.reopen(platform, &key, &Postings::default()).await?;
            }
        }
        Ok(())
    }

    /// Has the outbox sender check that each message that waits for a person is still in the right chat.
    pub async fn look_at_cards_again(&mut self, platform: Platform) -> Result<()> {
        let update = query("UPDATE outbox SET pending = 1 WHERE platform = $1 AND priority = $2 AND error IS NULL");
        update.bind(platform.as_str()).bind(Priority::Card as i64).execute(self.db()).await?;
        Ok(())
    }

    /// Returns a chat's current id, which differs if the chat has moved.
    pub async fn current_chat(&mut self, platform: Platform, chat: &str) -> Result<String> {
        let select = query_scalar("SELECT new_chat FROM chat_moves WHERE platform = $1 AND old_chat = $2");
        let moved = select.bind(platform.as_str()).bind(chat).fetch_optional(self.db()).await?;
        Ok(moved.unwrap_or_else(|| chat.to_owned()))
    }
}
