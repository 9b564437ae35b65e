-- For a task that is meant for another machine: its wish, and whether this machine must leave it alone.
ALTER TABLE tasks ADD COLUMN wish TEXT;
ALTER TABLE tasks ADD COLUMN away_only INTEGER NOT NULL DEFAULT 0;
DROP INDEX tasks_ready;
CREATE INDEX tasks_ready ON tasks (priority, id) WHERE ready_at IS NOT NULL AND NOT away_only;
CREATE INDEX tasks_wishing ON tasks (wish, priority, id) WHERE ready_at IS NOT NULL AND wish IS NOT NULL;

-- JSON about the mesh, pools, and the tasks that are out on loan or here as guests.
CREATE TABLE records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

-- Mail between machines. `box` is out, unread or read; `stamp` is the sender's and makes a repeat harmless.
CREATE TABLE letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    box TEXT NOT NULL,
    peer TEXT NOT NULL,
    stamp INTEGER NOT NULL,
    at INTEGER NOT NULL,
    author TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE UNIQUE INDEX letters_once ON letters (peer, stamp);
CREATE INDEX letters_box ON letters (box, peer, id);
