use midwatch_isolation::{Change, ChangeStatus, GitError, Repository, branch_name, remove_tree};

use crate::support::World;

#[test]
fn mistakes_are_typed_errors() {
    let world = World::new();
    assert!(matches!(
        Repository::discover(&world.path("work"), &world.env()),
        Err(GitError::NotARepository(_))
    ));
    world.sh("git init -q");
    assert!(matches!(world.repository().resolve("HEAD"), Err(GitError::NoCommits)));
    world.sh("git commit -q --allow-empty -m First");
    for rev in ["nowhere", "--all", "^HEAD", "HEAD^{tree}", "HEAD..HEAD", ""] {
        assert!(matches!(world.repository().resolve(rev), Err(GitError::UnknownRevision(_))), "{rev}");
    }
}

#[test]
fn only_the_folder_decides_the_repository() {
    let world = World::with_repository();
    world.sh("mkdir inner; git init -q ../other");
    let mut env = world.env();
    env.insert("GIT_DIR".into(), world.path("other/.git").display().to_string());
    let repo = Repository::discover(&world.path("work/inner"), &env).unwrap();
    assert_eq!((repo.root(), repo.current_branch().unwrap()), (&*world.path("work"), Some("main".into())));
    assert_eq!(repo.readable_paths(), [world.path("work/.git/objects")]);
    world.sh("git checkout -q --detach");
    assert_eq!(repo.current_branch().unwrap(), None);
}

#[test]
fn a_snapshot_holds_the_working_tree_and_touches_nothing() {
    let world = World::with_repository();
    let repo = world.repository();
    assert!(!repo.has_uncommitted_work().unwrap());
    assert_eq!(repo.snapshot().unwrap(), repo.resolve("HEAD").unwrap());
    world.sh("echo staged > a; git add a; echo edited > a; echo new > b; echo hush > x.env");
    let state = || world.sh("cksum .git/index .git/config .git/HEAD a; git for-each-ref");
    let before = state();
    assert!(repo.has_uncommitted_work().unwrap());
    let snapshot = repo.snapshot().unwrap();
    assert_eq!(state(), before);
    assert_eq!(
        world.sh(&format!("git show {snapshot}:a; git ls-tree --name-only {snapshot}")),
        "edited\n.gitignore\na\nb"
    );

    (0..2).for_each(|_| repo.pin(&snapshot).unwrap());
    world.sh(&format!("git gc -q --prune=now; git cat-file -e {snapshot}"));
    (0..2).for_each(|_| repo.unpin(&snapshot).unwrap());
    assert_eq!(state(), before);
}

#[test]
fn changes_and_diffs_run_none_of_the_repositorys_programs() {
    let world = World::with_repository();
    world.sh("seq 50 > old; echo x > gone; git add .; git commit -qm Base
        git mv old 'new é'; git rm -q gone; printf 'two\\nthree\\n' > a; printf '\\0\\1' > z; git add .; git commit -qm Tip
        echo '* diff=loud' > .git/info/attributes; git config diff.loud.textconv 'touch ran; cat'; git config diff.external 'touch ran'");
    let change = |path: &str, status, added, removed, size| Change {
        path: path.into(),
        status,
        renamed_from: None,
        added,
        removed,
        size,
    };
    let expected = [
        change("a", ChangeStatus::Modified, 2, 1, 10),
        change("gone", ChangeStatus::Deleted, 0, 1, 0),
        Change { renamed_from: Some("old".into()), ..change("new é", ChangeStatus::Renamed, 0, 0, 141) },
        change("z", ChangeStatus::Added, 0, 0, 2),
    ];
    let repo = world.repository();
    assert_eq!(repo.changes("HEAD~", "HEAD").unwrap(), expected);
    assert_eq!(repo.changes("HEAD", "HEAD").unwrap(), []);
    assert!(repo.diff("HEAD~", "HEAD").unwrap().contains("-one\n+two\n+three\n"));
    assert!(!world.path("work/ran").exists());
    world.sh("seq 900000 > big; git add big; git commit -qm Big");
    let diff = repo.diff("HEAD~", "HEAD").unwrap();
    assert!(diff.len() < (4 << 20) + 100 && diff.ends_with("left out ...]\n"));
}

#[test]
fn branch_names_are_short_and_plain() {
    assert_eq!(branch_name(7, "Fix the date parser"), "midwatch/7-fix-the-date-parser");
    assert_eq!(branch_name(8, "../ --x @{y}.lock"), "midwatch/8-x-y-lock");
    assert_eq!(branch_name(9, "修复"), "midwatch/9-task");
    assert_eq!(branch_name(1, &"word ".repeat(50)), format!("midwatch/1{}", "-word".repeat(8)));
}

#[test]
fn removing_a_tree_follows_no_link() {
    let world = World::new();
    world.write("home/file", "kept");
    world.sh("mkdir -p a/b; ln -s $HOME a/b/link; ln -s $HOME link; chmod 0 a/b; chmod 500 a");
    for name in ["work/link", "work", "missing"] {
        remove_tree(&world.path(name)).unwrap();
    }
    assert!(!world.path("work").exists());
    assert_eq!(world.read("home/file"), "kept");
}
