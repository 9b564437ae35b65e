-- Every accept and reject. These outlive their tasks.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    task_id INTEGER NOT NULL,
    project TEXT NOT NULL,
    title TEXT NOT NULL,
    at INTEGER NOT NULL,
    author TEXT NOT NULL,
    decision TEXT NOT NULL
);
CREATE INDEX decisions_task ON decisions (task_id);

CREATE TABLE comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL,
    status TEXT NOT NULL,
    at INTEGER NOT NULL,
    remark TEXT NOT NULL
);
CREATE INDEX comments_project ON comments (project);

CREATE TABLE comment_replies (
    id INTEGER PRIMARY KEY,
    comment_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    author TEXT NOT NULL,
    status TEXT,
    text TEXT
);
CREATE INDEX comment_replies_comment ON comment_replies (comment_id);

-- What git said of commits, which it would say again.
CREATE TABLE git_answers (question TEXT PRIMARY KEY, answer TEXT NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;
