CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE runs (
    context TEXT, number INTEGER,
    failure TEXT, timed_out INTEGER NOT NULL DEFAULT 0,
    samples INTEGER, table_f8 BLOB, cycles_f8 BLOB,
    PRIMARY KEY (context, number)
);
INSERT INTO notes VALUES ('conditions', '{"interval_s": 0.5}');
INSERT INTO runs VALUES ('c', 1, NULL, 0, 1,
    X'000000000000E03F000000000000F03F0000000000001C40', X'000000000000C03F000000000000D03F');
INSERT INTO runs VALUES ('c', 2, 'still running after 1 s', 1, NULL, NULL, NULL);
PRAGMA user_version = 1;
