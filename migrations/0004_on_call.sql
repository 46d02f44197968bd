-- What was found, decided, run and acknowledged. An empty text stands for no loop, no host or no finding.
CREATE TABLE timeline (
    seq       BIGINT PRIMARY KEY,
    at        BIGINT NOT NULL,
    loop_name TEXT NOT NULL,
    host      TEXT NOT NULL,
    finding   TEXT NOT NULL,
    body      TEXT NOT NULL
);
CREATE INDEX timeline_by_time ON timeline (at);
CREATE INDEX timeline_by_host ON timeline (host, at);
CREATE INDEX timeline_by_finding ON timeline (finding, at);

-- What one inspection has measured on one host. A sample's lifetime is set when it is stored, which thins them with age.
CREATE TABLE measurements (
    host       TEXT NOT NULL,
    source     TEXT NOT NULL,
    at         BIGINT NOT NULL,
    kept_until BIGINT NOT NULL,
    body       TEXT NOT NULL,
    PRIMARY KEY (host, source, at)
);
