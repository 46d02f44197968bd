-- On PostgreSQL, every transaction that writes first locks this one row. SQLite has such a lock of its own.
CREATE TABLE write_lock (
    id BIGINT PRIMARY KEY
);
INSERT INTO write_lock (id) VALUES (1);

-- The processes that share a PostgreSQL database. An epoch is its holder's fencing token.
CREATE TABLE leases (
    epoch   BIGINT PRIMARY KEY REFERENCES owners (epoch) ON DELETE CASCADE,
    beat_at BIGINT NOT NULL, -- its last commit, by the database's clock
    is_over BIGINT NOT NULL,
    leads   BIGINT NOT NULL,
    body    TEXT NOT NULL,
    loops   TEXT             -- those in its manifests folder, once it has looked
);
CREATE UNIQUE INDEX leases_one_leader ON leases (leads) WHERE leads = 1;

-- Replicas share no disk, so these three hold what is in each run's folder.
CREATE TABLE logs (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    name   TEXT NOT NULL,
    size   BIGINT NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (run_id, name)
);

CREATE TABLE files (
    run_id  TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    name    TEXT NOT NULL,
    version TEXT, -- NULL if it stays where it was made, or was removed
    made_on TEXT NOT NULL, -- a machine and its data_dir; empty if it was removed
    PRIMARY KEY (run_id, name)
);

CREATE TABLE contents (
    run_id  TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    version TEXT NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (run_id, version)
);

DROP INDEX gates_awaiting_a_veto;
CREATE INDEX gates_awaiting_a_veto ON gates (awaits_veto) WHERE awaits_veto = 1;
