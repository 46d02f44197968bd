-- Only BIGINT and TEXT, so that the same SQL serves SQLite and PostgreSQL.
-- Times are milliseconds since 1970. Each `body` is JSON of the form {"v": VERSION, "data": ...}.

-- A loop and its files, by content, shared by every run that started from them.
CREATE TABLE snapshots (
    sha256 TEXT PRIMARY KEY,
    body   TEXT NOT NULL
);

-- What is remembered of a loop between its runs, and after its manifest has gone.
CREATE TABLE loops (
    name      TEXT PRIMARY KEY,
    next_fire BIGINT,
    body      TEXT NOT NULL
);
CREATE INDEX loops_by_timer ON loops (next_fire) WHERE next_fire IS NOT NULL;

-- The version of each loop that schedules and webhooks run.
CREATE TABLE last_good (
    loop_name TEXT PRIMARY KEY,
    snapshot  TEXT NOT NULL REFERENCES snapshots (sha256)
);
CREATE INDEX last_good_by_snapshot ON last_good (snapshot);

-- The version of each loop's files that the audit log last named.
CREATE TABLE versions (
    loop_name TEXT PRIMARY KEY,
    version   TEXT NOT NULL
);

-- Webhook events that wait for their runs.
CREATE TABLE hooks (
    seq       BIGINT PRIMARY KEY,
    loop_name TEXT NOT NULL,
    body      TEXT NOT NULL
);
CREATE INDEX hooks_by_loop ON hooks (loop_name, seq);

-- The bot's own few values, such as when it was last alive.
CREATE TABLE marks (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

-- Each time that a process takes over the running of steps.
CREATE TABLE owners (
    epoch BIGINT PRIMARY KEY,
    name  TEXT NOT NULL,
    since BIGINT NOT NULL
);

-- `body` is the state; the other columns are copies, to search by.
CREATE TABLE runs (
    id          TEXT PRIMARY KEY,
    seq         BIGINT NOT NULL UNIQUE,
    loop_name   TEXT NOT NULL,
    number      BIGINT NOT NULL,
    parent_id   TEXT,
    snapshot    TEXT NOT NULL REFERENCES snapshots (sha256),
    state       TEXT NOT NULL,
    reason      TEXT,
    is_judged   BIGINT NOT NULL DEFAULT 0,        -- only a model says that its goal holds
    started_at  BIGINT NOT NULL,
    ended_at    BIGINT,
    wake_at     BIGINT,                           -- its next timer
    queued_at   BIGINT,                           -- set while a step waits for its turn
    owner_epoch BIGINT REFERENCES owners (epoch), -- set while it has a job running
    revision    BIGINT NOT NULL,                  -- how many events it has had
    body        TEXT NOT NULL,
    UNIQUE (loop_name, number)
);
CREATE INDEX runs_by_timer ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_queued ON runs (queued_at, seq) WHERE queued_at IS NOT NULL;
CREATE INDEX runs_by_end ON runs (loop_name, ended_at);
CREATE INDEX runs_by_owner ON runs (owner_epoch) WHERE owner_epoch IS NOT NULL;
CREATE INDEX runs_active ON runs (loop_name, number) WHERE ended_at IS NULL;
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_by_age ON runs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_by_snapshot ON runs (snapshot);

-- Runs that retention has removed, until their files have gone too.
CREATE TABLE remains (
    run_id    TEXT PRIMARY KEY,
    loop_name TEXT NOT NULL
);

CREATE TABLE events (
    run_id   TEXT NOT NULL REFERENCES runs (id),
    revision BIGINT NOT NULL,
    at       BIGINT NOT NULL,
    body     TEXT NOT NULL,
    PRIMARY KEY (run_id, revision)
);

-- How each run has ended, in the order that they did. It outlasts the run itself.
CREATE TABLE finishes (
    loop_name TEXT NOT NULL,
    iteration BIGINT NOT NULL,
    run_id    TEXT NOT NULL UNIQUE,
    revision  BIGINT NOT NULL, -- of its loop's views, when it was last changed
    body      TEXT NOT NULL,
    PRIMARY KEY (loop_name, iteration)
);
CREATE INDEX finishes_by_revision ON finishes (loop_name, revision);

-- A loop's files under .loops/ are behind the store while `written` is less than `revision`.
CREATE TABLE views (
    loop_name TEXT PRIMARY KEY,
    revision  BIGINT NOT NULL,
    written   BIGINT NOT NULL
);
CREATE INDEX views_behind ON views (loop_name) WHERE written < revision;

-- What a run has told its channel, apart from cards and its status.
CREATE TABLE notices (
    run_id TEXT NOT NULL REFERENCES runs (id),
    seq    BIGINT NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (run_id, seq)
);

-- What each agent's job has used. Spend is in millionths of a US dollar.
CREATE TABLE charges (
    job_id           TEXT PRIMARY KEY,
    loop_name        TEXT NOT NULL,
    agent            TEXT NOT NULL,
    at               BIGINT NOT NULL,
    tokens_reported  BIGINT NOT NULL,
    tokens_estimated BIGINT NOT NULL,
    spend_reported   BIGINT NOT NULL,
    spend_estimated  BIGINT NOT NULL,
    output_tokens    BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX charges_by_time ON charges (at);

-- Presses and commands that have been handled, so that a second delivery does nothing.
CREATE TABLE inputs (
    input_key TEXT PRIMARY KEY,
    at        BIGINT NOT NULL
);

-- A row outlasts its run, so that its id is never given out again.
CREATE TABLE gates (
    id          TEXT PRIMARY KEY,
    run_id      TEXT NOT NULL,
    is_open     BIGINT NOT NULL,
    awaits_veto BIGINT NOT NULL,
    opened_at   BIGINT NOT NULL
);
CREATE INDEX gates_open ON gates (opened_at) WHERE is_open = 1;
CREATE INDEX gates_awaiting_a_veto ON gates (awaits_veto);

CREATE TABLE decisions (
    gate_id     TEXT NOT NULL REFERENCES gates (id),
    person      TEXT NOT NULL,
    verdict     TEXT NOT NULL,
    via         TEXT NOT NULL,
    note        TEXT,
    plan_sha256 TEXT NOT NULL,
    at          BIGINT NOT NULL,
    PRIMARY KEY (gate_id, person, verdict)
);

CREATE TABLE findings (
    loop_name   TEXT NOT NULL,
    finding_id  TEXT NOT NULL, -- source, host and key
    resolved_at BIGINT,
    body        TEXT NOT NULL,
    PRIMARY KEY (loop_name, finding_id)
);
CREATE INDEX findings_by_end ON findings (loop_name, resolved_at);
CREATE INDEX findings_open ON findings (resolved_at) WHERE resolved_at IS NULL;

-- Locks on hosts, the queues behind them, and rollbacks on offer.
CREATE TABLE host_claims (
    gate_id TEXT PRIMARY KEY,
    seq     BIGINT NOT NULL,
    body    TEXT NOT NULL
);

CREATE TABLE escalations (
    id        TEXT PRIMARY KEY,
    seq       BIGINT NOT NULL UNIQUE,
    loop_name TEXT NOT NULL, -- empty for the bot's own
    run_id    TEXT,
    over_at   BIGINT,
    wake_at   BIGINT,        -- when its next hop comes
    page_at   BIGINT,        -- when it next owes a webhook a call
    body      TEXT NOT NULL
);
CREATE INDEX escalations_by_loop ON escalations (loop_name, over_at);
CREATE INDEX escalations_live ON escalations (seq) WHERE over_at IS NULL;
CREATE INDEX escalations_by_timer ON escalations (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX escalations_by_page ON escalations (page_at) WHERE page_at IS NOT NULL;
CREATE INDEX escalations_by_run ON escalations (run_id);

-- A row says what a message should read now, and what has been posted of it, so edits coalesce.
CREATE TABLE outbox (
    letter_key TEXT NOT NULL,
    platform   TEXT NOT NULL,
    seq        BIGINT NOT NULL UNIQUE,
    lane       TEXT NOT NULL,
    priority   BIGINT NOT NULL,
    revision   BIGINT NOT NULL,
    pending    BIGINT NOT NULL,
    shown      BIGINT NOT NULL, -- all of its parts have been posted
    not_before BIGINT NOT NULL,
    error      TEXT,
    body       TEXT NOT NULL,
    posted     TEXT NOT NULL,
    owner      TEXT,   -- the run or the escalation that it is removed with
    idle_since BIGINT, -- for one with no owner: when retention first found it sent
    PRIMARY KEY (letter_key, platform)
);
CREATE INDEX outbox_abandoned ON outbox (not_before) WHERE pending = 0 AND error IS NOT NULL;
CREATE INDEX outbox_by_owner ON outbox (owner, idle_since);
CREATE INDEX outbox_pending ON outbox (platform, lane, priority, seq) WHERE pending = 1;

-- When each step's job began, for a loop that is traced.
CREATE TABLE job_starts (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    serial BIGINT NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (run_id, serial)
);

-- Traces and failures that have yet to be sent.
CREATE TABLE exports (
    export_key TEXT PRIMARY KEY,
    sink       TEXT NOT NULL,
    lane       TEXT NOT NULL,   -- one for each destination
    loop_name  TEXT,
    at         BIGINT NOT NULL, -- when it was queued, or given up on
    not_before BIGINT,          -- NULL once it is given up on
    failures   BIGINT NOT NULL,
    error      TEXT,
    body       TEXT NOT NULL
);
CREATE INDEX exports_by_timer ON exports (not_before);
CREATE INDEX exports_by_lane ON exports (lane, not_before);

-- The last time that each platform told the bot to wait. A restart must not cut that short.
CREATE TABLE throttles (
    platform TEXT PRIMARY KEY,
    told_at  BIGINT NOT NULL,
    ends_at  BIGINT NOT NULL
);

-- Telegram groups that have become supergroups.
CREATE TABLE chat_moves (
    platform TEXT NOT NULL,
    old_chat TEXT NOT NULL,
    new_chat TEXT NOT NULL,
    PRIMARY KEY (platform, old_chat)
);

-- Only ever appended to. A line is exported and hashed byte for byte as it is here, so no migration may change one.
CREATE TABLE audit (
    seq  BIGINT PRIMARY KEY,
    line TEXT NOT NULL
);

-- One row, for the end of the chain. New rows follow this, so a tail that is cut off leaves a gap for good.
CREATE TABLE audit_head (
    seq  BIGINT NOT NULL,
    hash TEXT NOT NULL
);
INSERT INTO audit_head (seq, hash) VALUES (0, '0000000000000000000000000000000000000000000000000000000000000000');
