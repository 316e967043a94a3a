"""The tables of a live store. Each format adds to the one before, so no event is ever rewritten.

Times are millionths, as in `logs/times.py`. Features are little-endian float32. Within the tables a
decision's `id` is its number from 0. The id that callers see also has its tag.
"""

ADDED_BY_FORMAT = {
    1: """
CREATE TABLE settings (json TEXT NOT NULL, agent BLOB NOT NULL);
CREATE TABLE arms (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, slot INTEGER NOT NULL, features BLOB NOT NULL,
    retired INTEGER NOT NULL);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time INTEGER NOT NULL, arm INTEGER NOT NULL, propensity REAL,
    features BLOB NOT NULL);
CREATE TABLE conversions (
    decision INTEGER PRIMARY KEY, time INTEGER NOT NULL, value REAL NOT NULL, round INTEGER);
CREATE INDEX conversions_by_round ON conversions (round, time);
CREATE TABLE late (decision INTEGER PRIMARY KEY, time INTEGER NOT NULL);
CREATE TABLE rounds (
    number INTEGER PRIMARY KEY, decisions INTEGER NOT NULL, clock INTEGER NOT NULL);
CREATE TABLE snapshot (round INTEGER NOT NULL, maker TEXT NOT NULL, state BLOB NOT NULL)
""",
    2: """
CREATE TABLE tags (first INTEGER PRIMARY KEY, tag INTEGER NOT NULL);
CREATE TABLE requests (id TEXT PRIMARY KEY, decision INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE text_features (feature TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE texts (
    feature TEXT, value TEXT, number INTEGER NOT NULL, PRIMARY KEY (feature, value)) WITHOUT ROWID;
CREATE TABLE reports (number INTEGER PRIMARY KEY, behind INTEGER NOT NULL);
CREATE TABLE stamps (decision INTEGER PRIMARY KEY, time INTEGER NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID
""",
}
VERSION = max(ADDED_BY_FORMAT)
