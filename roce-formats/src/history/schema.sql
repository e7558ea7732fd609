-- Format 1 of the history. docs/reference/history.md describes it. Times are seconds since the epoch.

-- The times for which something was recorded.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL NOT NULL,
    -- How far the clock was set between the run before and this one, if that is why it began.
    clock_step REAL,
    version TEXT NOT NULL
);

-- For each table that has lost its oldest rows: the latest time that one of them had.
CREATE TABLE dropped (records TEXT PRIMARY KEY, until REAL NOT NULL);

-- What has windows: ports and flows.
CREATE TABLE places (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL UNIQUE,
    -- For a port: its source, and its settings as a snapshot has them.
    source TEXT,
    port TEXT
);

-- The names of the numbers in a window, as a list of [metric, priority].
CREATE TABLE layouts (id INTEGER PRIMARY KEY, series TEXT NOT NULL UNIQUE);

CREATE TABLE windows_fine (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL NOT NULL,
    seconds REAL NOT NULL,
    place INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    counts TEXT NOT NULL,
    peaks TEXT
);
CREATE INDEX windows_fine_time ON windows_fine (end, start);

CREATE TABLE windows_10s (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL NOT NULL,
    seconds REAL NOT NULL,
    place INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    counts TEXT NOT NULL,
    peaks TEXT
);
CREATE INDEX windows_10s_time ON windows_10s (end, start);

CREATE TABLE windows_60s (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL NOT NULL,
    seconds REAL NOT NULL,
    place INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    counts TEXT NOT NULL,
    peaks TEXT
);
CREATE INDEX windows_60s_time ON windows_60s (end, start);

CREATE VIEW windows AS
    SELECT * FROM windows_60s UNION ALL SELECT * FROM windows_10s UNION ALL SELECT * FROM windows_fine;

CREATE VIEW counts AS
    SELECT
        w.start,
        w.end,
        w.seconds,
        p.subject,
        json_extract(p.subject, '$.port') AS port,
        json_extract(l.series, '$[' || c.key || '][0]') AS metric,
        json_extract(l.series, '$[' || c.key || '][1]') AS priority,
        c.value AS count,
        ifnull(json_extract(w.peaks, '$[' || c.key || ']'), c.value / w.seconds) AS peak
    FROM windows w
    JOIN places p ON p.id = w.place
    JOIN layouts l ON l.id = w.layout
    JOIN json_each(w.counts) c;

CREATE TABLE owners (
    id INTEGER PRIMARY KEY,
    pid INTEGER,
    comm TEXT,
    cgroup TEXT,
    container TEXT,
    pod TEXT,
    pod_name TEXT,
    namespace TEXT,
    job TEXT,
    rank INTEGER,
    libraries TEXT,
    tenant TEXT
);

-- `end` is NULL while it lasts.
CREATE TABLE queue_pairs (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL,
    device TEXT NOT NULL,
    port INTEGER,
    qp INTEGER NOT NULL,
    qp_type TEXT,
    state TEXT NOT NULL,
    state_since REAL NOT NULL,
    peer_qp INTEGER,
    peer TEXT,
    requested_tos INTEGER,
    forced_tos INTEGER,
    given_tos INTEGER,
    flow_label INTEGER,
    seen_by TEXT,
    connected REAL,
    owner INTEGER NOT NULL
);

CREATE TABLE episodes (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL,
    -- Recording stopped while it was open, so it may have lasted beyond `end`.
    is_cut INTEGER NOT NULL DEFAULT 0,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    subject TEXT NOT NULL,
    subjects TEXT NOT NULL,
    message TEXT NOT NULL,
    cause TEXT,
    fix TEXT,
    evidence TEXT
);

-- The latest value of each setting.
CREATE TABLE settings (
    subject TEXT NOT NULL,
    setting TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (subject, setting)
) WITHOUT ROWID;

CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    subject TEXT NOT NULL,
    setting TEXT NOT NULL,
    old TEXT NOT NULL,
    new TEXT NOT NULL
);
