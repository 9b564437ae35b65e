use midwatch_isolation::{Bundle, Checkout, CheckoutPlan, GitError, Policy, Repository, Sandbox};

use crate::support::{BOTH, World, ok};

const BRANCH: &str = "midwatch/1-task";

fn plan(world: &World) -> CheckoutPlan {
    let base = world.sh("git rev-parse HEAD");
    CheckoutPlan {
        dir: world.path("state/checkout"),
        base,
        merge: Vec::new(),
        branch: BRANCH.into(),
        copy: Vec::new(),
    }
}

struct Task {
    repo: Repository,
    checkout: Checkout,
    sandbox: Sandbox,
}

impl Task {
    fn new(world: &World) -> Task {
        Task::planned(world, &plan(world))
    }

    fn planned(world: &World, plan: &CheckoutPlan) -> Task {
        let repo = world.repository();
        let checkout = Checkout::open_or_create(&repo, plan).unwrap();
        let sandbox = Sandbox::start(Policy {
            workdir: plan.dir.clone(),
            read: repo.readable_paths(),
            ..world.policy()
        })
        .unwrap();
        Task { repo, checkout, sandbox }
    }

    async fn sh(&self, script: &str) -> String {
        ok(&self.sandbox, script).await
    }

    async fn save(&self) -> Option<Bundle> {
        self.checkout.save(&self.sandbox, "Do the task\n\nIt's $(done).").await.unwrap()
    }

    /// Saves and imports, and returns the notes.
    async fn deliver(&self) -> String {
        let bundle = self.save().await.unwrap();
        assert_eq!(self.repo.import(&bundle, BRANCH, None).unwrap(), BRANCH);
        bundle.notes().join("\n")
    }
}

fn delivered(world: &World) -> String {
    world
        .sh(&format!("git fsck --strict --no-dangling; git diff --name-status HEAD {BRANCH}"))
        .replace('\t', " ")
}

#[tokio::test]
async fn work_arrives_as_a_branch_and_nothing_else_changes() {
    let world = World::with_repository();
    world.sh("git tag v1; git branch keep; echo mine > a; printf '#!/bin/sh\\ntouch $ROOT/hooked' > .git/hooks/reference-transaction; chmod +x .git/hooks/*");
    let state = || world.sh("cksum .git/index .git/config a; git stash list; git branch --list keep");
    let before = state();
    let task = Task::new(&world);
    assert_eq!(
        task.sh("cat a; git describe --tags; git branch --show-current; git status --short").await,
        format!("one\nv1\n{BRANCH}")
    );
    assert!(task.save().await.is_none());
    task.sh("echo x > a; git stash -q; git config x.y z; git branch -qD keep; echo b > b; git add b; git commit -qm Mine; echo c > c").await;
    assert!(task.deliver().await.contains("Stashed"));
    assert_eq!(delivered(&world), "A b\nA c");
    assert_eq!(
        world.sh(&format!("git log --format=%B HEAD..{BRANCH}")),
        "Do the task\n\nIt's $(done).\n\nMine"
    );
    assert_eq!(task.save().await.unwrap().tip(), world.sh(&format!("git rev-parse {BRANCH}")));
    assert_eq!(state(), before);
    assert!(!world.path("hooked").exists());
}

#[tokio::test]
async fn work_is_saved_whatever_state_it_was_left_in() {
    let conflict = "git checkout -qb side; echo s > c; git add c; git commit -qm S; git checkout -q -; echo m > c; git add c; git commit -qm M";
    for (script, changes, note) in [
        ("git checkout -q --detach; git add b; git commit -qm Detached", "A b", ""),
        ("git add b; git commit -q --amend -m Rewritten", "A b", ""),
        ("git checkout -q --orphan other", "A b", ""),
        ("touch .git/index.lock .git/HEAD.lock .git/refs/heads/midwatch/1-task.lock", "A b", ""),
        (
            "mkdir .git/hooks; echo 'sleep 900' > .git/hooks/pre-commit; chmod +x .git/hooks/*; git config commit.gpgsign true",
            "A b",
            "",
        ),
        ("git update-index --assume-unchanged a; echo two > a", "M a\nA b", ""),
        ("git update-index --skip-worktree a; echo two > a", "M a\nA b", ""),
        (
            "git init -q inner; echo x > inner/file; git init -q inner/deep; echo x > inner/deep/file",
            "A b\nA inner/deep/file\nA inner/file",
            "",
        ),
        ("rm -rf .git; git init -q; git add .; git commit -qm Fresh", "A b", ""),
        ("ln -s $ROOT/home/file .git/midwatch.bundle", "A b", ""),
        (&format!("{conflict}; ! git merge side"), "A b\nA c", "merge or rebase"),
        (&format!("{conflict}; ! git rebase side"), "A b\nA c", "merge or rebase"),
        ("echo junk > .git/index", "A b", "reset"),
        ("echo '[' > .git/config", "A b", "reset"),
        (
            "echo '* filter=x' > .git/info/attributes; git config filter.x.clean false; git config filter.x.required true",
            "A b",
            "reset",
        ),
        ("rm -rf .git", "A b", "deleted or damaged"),
        ("rm -rf .git; ln -s $ROOT/work/.git .git", "A b", "deleted or damaged"),
    ] {
        let world = World::with_repository();
        let task = Task::new(&world);
        task.sh(&format!("echo b > b; {script}")).await;
        let notes = task.deliver().await;
        assert_eq!(delivered(&world), changes, "{script}");
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{script}: {notes}");
        assert_eq!(task.sh("git status --short").await, "", "{script}");
    }
}

#[tokio::test]
async fn a_checkout_works_without_namespaces_and_read_only() {
    for (limits, read_only) in [(BOTH[1], false), (BOTH[0], true)] {
        let world = World::with_repository();
        let (repo, plan) = (world.repository(), plan(&world));
        let checkout = Checkout::open_or_create(&repo, &plan).unwrap();
        let policy = Policy { workdir: plan.dir, read: repo.readable_paths(), read_only, ..world.policy() };
        let sandbox = Sandbox::start_limited(policy, limits).unwrap();
        checkout.ignore_untracked(&sandbox).await.unwrap();
        ok(&sandbox, "git log; ! cat $ROOT/work/a; ! cat $ROOT/work/.git/config; ! cat ../checkout.record/*; touch b || true").await;
        checkout.checkpoint(&sandbox).await.unwrap();
        assert_eq!(checkout.save(&sandbox, "Work").await.unwrap().is_none(), read_only);
        checkout.discard_changes(&sandbox).await.unwrap();
    }
}

#[tokio::test]
async fn copied_files_and_setup_output_are_never_committed() {
    let world = World::with_repository();
    world.sh("mkdir conf; echo hush > 'conf/[a] b.env'; echo no > other.env; echo v1 > lock; git add lock; git commit -qm Lock");
    let task = Task::planned(
        &world,
        &CheckoutPlan { copy: vec!["conf/*.env".into(), "absent".into()], ..plan(&world) },
    );
    task.sh("cat conf/*.env; test ! -e other.env; mkdir deps tests; for n in $(seq 30); do touch deps/$n; done; touch tests/made; echo v2 > lock").await;
    task.checkout.ignore_untracked(&task.sandbox).await.unwrap();
    assert!(task.save().await.is_none());
    task.sh("touch deps/later tests/mine; : > .git/info/exclude; git add -f conf; git commit -qm Oops").await;
    task.checkout.ignore_untracked(&task.sandbox).await.unwrap();
    assert!(task.deliver().await.contains("copied in"));
    assert_eq!(world.sh(&format!("git log --format= --name-only HEAD..{BRANCH}")), "tests/mine");
    task.checkout.discard_changes(&task.sandbox).await.unwrap();
    assert_eq!(task.sh("cat lock conf/*.env deps/later tests/made").await, "v2\nhush");
}

#[tokio::test]
async fn what_verify_wrote_is_dropped() {
    let world = World::with_repository();
    let task = Task::new(&world);
    task.sh("echo b > b").await;
    let tip = task.save().await.unwrap().tip().to_owned();
    task.sh("echo junk | tee a report kept.env; rm b; git commit -qam Junk").await;
    task.checkout.discard_changes(&task.sandbox).await.unwrap();
    assert_eq!(
        task.sh("cat a b; ls; git status --short; git rev-parse HEAD").await,
        format!("one\nb\na\nb\nkept.env\n{tip}")
    );
}

#[tokio::test]
async fn a_checkpoint_survives_reset_and_clean() {
    let world = World::with_repository();
    let task = Task::new(&world);
    task.checkout.checkpoint(&task.sandbox).await.unwrap();
    assert!(task.checkout.checkpoints(&task.sandbox).await.unwrap().is_none());
    task.sh("echo two > a; echo b > b").await;
    task.checkout.checkpoint(&task.sandbox).await.unwrap();
    assert_eq!(task.sh("git status --short; git reset -q --hard; git clean -qfdx").await, "M a\n?? b");
    task.checkout.checkpoint(&task.sandbox).await.unwrap();
    assert!(task.save().await.is_none());
    task.repo
        .import(&task.checkout.checkpoints(&task.sandbox).await.unwrap().unwrap(), BRANCH, None)
        .unwrap();
    assert_eq!(delivered(&world), "M a\nA b");
}

#[tokio::test]
async fn an_import_moves_only_a_branch_that_is_still_ours() {
    let world = World::with_repository();
    let task = Task::new(&world);
    let next = async || {
        task.sh("echo more >> a").await;
        task.save().await.unwrap()
    };
    let (first, second, third, fourth) = (next().await, next().await, next().await, next().await);
    let import = |bundle, previous: Option<&Bundle>| {
        task.repo.import(bundle, BRANCH, previous.map(Bundle::tip)).unwrap()
    };
    assert_eq!([import(&first, None), import(&first, None), import(&second, Some(&first))], [BRANCH; 3]);
    assert_eq!([import(&third, Some(&first)), import(&third, Some(&first))], ["midwatch/1-task-2"; 2]);
    world.sh(&format!("git checkout -q {BRANCH}"));
    assert_eq!(import(&fourth, Some(&second)), "midwatch/1-task-3");
    assert_eq!(world.sh("git rev-parse HEAD"), second.tip());
    assert_eq!(task.repo.import(&first, "main/1-task", None).unwrap(), "main-1-task");
}

#[tokio::test]
async fn a_lock_left_by_a_killed_git_stops_nothing_and_is_removed_only_if_ours() {
    let world = World::with_repository();
    let task = Task::new(&world);
    let abandon = |name: &str, content: &str| {
        world.sh(&format!(
            "lock=.git/{name}.lock; mkdir -p $(dirname $lock); printf '{content}' > $lock; touch -t 200101010000 $lock"
        ))
    };
    task.sh("echo b > b").await;
    let first = task.save().await.unwrap();
    abandon(&format!("refs/heads/{BRANCH}"), &format!("{}\\n", first.tip()));
    assert_eq!(task.repo.import(&first, BRANCH, None).unwrap(), BRANCH);
    abandon(&format!("refs/midwatch/base/{}", first.tip()), "");
    task.repo.pin(first.tip()).unwrap();
    assert_eq!(world.sh("find .git -name '*.lock'"), "");

    task.sh("echo c > c").await;
    let second = task.save().await.unwrap();
    abandon(&format!("refs/heads/{BRANCH}"), "");
    assert_eq!(task.repo.import(&second, BRANCH, Some(first.tip())).unwrap(), "midwatch/1-task-2");
    assert_eq!(world.sh("git rev-parse midwatch/1-task-2"), second.tip());
    assert_eq!(world.sh("find .git -name '*.lock'"), format!(".git/refs/heads/{BRANCH}.lock"));
}

#[tokio::test]
async fn a_damaged_or_malformed_bundle_is_refused() {
    let world = World::with_repository();
    let task = Task::new(&world);
    task.sh("echo b > b").await;
    let cut = task.save().await.unwrap();
    world.sh(&format!("head -c -30 {0} > ../cut; mv ../cut {0}", cut.file().display()));
    task.sh("tree=$(printf '100644 blob %s\\t.git\\n' $(git rev-parse HEAD:a) | git mktree)
        git update-ref HEAD $(git commit-tree -m Bad -p HEAD $tree)")
        .await;
    for bundle in [cut, task.save().await.unwrap()] {
        assert!(matches!(task.repo.import(&bundle, BRANCH, None), Err(GitError::BadBundle(_))));
    }
    assert_eq!(world.sh("git branch --list 'midwatch*'"), "");
}

#[tokio::test]
async fn dependencies_are_merged_or_named_as_conflicts() {
    let world = World::with_repository();
    let commit = |file: &str, text: &str| {
        world.sh(&format!("git checkout -q --detach main; echo {text} > {file}; git add .; git commit -qm X; git rev-parse HEAD; git checkout -q main"))
    };
    let (left, right, clash) = (commit("b", "left"), commit("c", "right"), commit("b", "clash"));
    let failed = Checkout::open_or_create(
        &world.repository(),
        &CheckoutPlan { merge: vec![left.clone(), clash], ..plan(&world) },
    );
    assert!(matches!(failed, Err(GitError::Conflict { files, .. }) if files == ["b"]));

    let task = Task::planned(&world, &CheckoutPlan { merge: vec![left, right], ..plan(&world) });
    assert!(task.save().await.is_none());
    task.sh("cat b c > d; rm -rf .git").await;
    task.deliver().await;
    assert_eq!(delivered(&world), "A b\nA c\nA d");
    assert_eq!(task.repo.changes(task.checkout.start_commit(), BRANCH).unwrap().len(), 1);
}

#[test]
fn a_half_made_checkout_is_redone_and_a_finished_one_left_alone() {
    let world = World::with_repository();
    let (repo, plan) = (world.repository(), plan(&world));
    world.write("state/checkout/.git/HEAD", "torn");
    Checkout::open_or_create(&repo, &plan).unwrap();
    world.sh("cd ../state/checkout; git status; echo work > a; rm -rf .git");
    assert_eq!(Checkout::open_or_create(&repo, &plan).unwrap().start_commit(), plan.base);
    assert_eq!(world.read("state/checkout/a"), "work\n");
    Checkout::remove(&plan.dir).unwrap();
    assert_eq!(world.sh("ls ../state"), "");
}

#[test]
fn eight_tasks_start_at_once() {
    let world = World::with_repository();
    let (repo, plan, before) = (world.repository(), plan(&world), world.sh("cat .git/config; git branch -a"));
    std::thread::scope(|scope| {
        for number in 0..8 {
            let (repo, plan) =
                (&repo, CheckoutPlan { dir: world.path(&format!("state/{number}")), ..plan.clone() });
            scope.spawn(move || {
                repo.pin(&plan.base).and_then(|()| Checkout::open_or_create(repo, &plan)).unwrap()
            });
        }
    });
    assert_eq!(world.sh("cat .git/config; git branch -a"), before);
    assert_eq!(world.sh("cat ../state/*/a | wc -l"), "8");
}

#[tokio::test]
async fn any_kind_of_clone_can_be_the_source() {
    for make in [
        "git clone -q --depth 1 file://$ROOT/origin work; git -C work checkout -q --detach",
        "git clone -q --shared origin work",
        "git -C origin worktree add -q ../work",
        "git -C origin config uploadpack.allowFilter true; git clone -q --filter=blob:none file://$ROOT/origin work",
        "git init -q --object-format=sha256 work; cd work; echo two > a; git add a; git commit -qm First",
    ] {
        let world = World::with_repository();
        world.sh(&format!("echo two > a; git commit -qam Second; cd ..; mv work origin; {make}"));
        let task = Task::new(&world);
        task.sh("git log; grep two a; echo b > b").await;
        task.deliver().await;
        assert_eq!(delivered(&world), "A b", "{make}");
    }
}

#[tokio::test]
async fn submodules_are_there_and_work_in_them_is_reported() {
    let world = World::with_repository();
    world.sh("git clone -q . ../inner; git clone -q . ../library; git -C ../library submodule -q add $ROOT/inner deep; git -C ../library commit -qm Deep
        git submodule -q add ../library sub; git submodule -q update --init --recursive; git commit -qm Sub");
    let task = Task::new(&world);
    assert_eq!(
        task.sh("cat sub/a sub/deep/a; git status --short; git -C sub/deep log --format=%s").await,
        "one\none\nFirst"
    );
    task.sh("echo two > sub/a").await;
    assert!(task.save().await.is_none());
    assert!(task.checkout.left_behind(&task.sandbox).await.unwrap()[0].contains("inside the submodule sub"));
    task.sh("git -C sub commit -qam Inner").await;
    assert!(task.deliver().await.contains("submodule sub now points"));
}

#[tokio::test]
#[ignore = "needs git-lfs"]
async fn lfs_content_goes_both_ways() {
    let world = World::with_repository();
    world.sh("git lfs install; git lfs track '*.bin'; echo old > old.bin; git add .; git commit -qm Large");
    let task = Task::new(&world);
    assert_eq!(task.sh("git status --short; rm old.bin; git checkout -q old.bin; cat old.bin").await, "old");
    task.sh("for file in $(find .git/lfs/objects -type f); do chmod +w $file; echo spoilt > $file; done; echo new > new.bin").await;
    task.deliver().await;
    assert_eq!(
        world.sh(&format!(
            "rm old.bin; git checkout -qf {BRANCH}; cat old.bin new.bin; git show HEAD:new.bin | head -c7"
        )),
        "old\nnew\nversion"
    );
}
