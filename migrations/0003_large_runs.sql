-- The large parts of a run, such as each host's result, so that an event writes only those that it changes.
CREATE TABLE run_parts (
    run_id   TEXT NOT NULL REFERENCES runs (id),
    name     TEXT NOT NULL,
    position BIGINT NOT NULL,
    body     TEXT NOT NULL,
    PRIMARY KEY (run_id, name, position)
);

-- The names of a run's parts, each with its number of rows. If this is NULL, `body` holds the whole run. An older run
-- moves its large parts out at its next event.
ALTER TABLE runs ADD COLUMN parts TEXT;

-- This counts the changes to a loop's findings, so that a process can tell whether its copy of them is current.
CREATE TABLE finding_revisions (
    loop_name TEXT PRIMARY KEY,
    revision  BIGINT NOT NULL
);
