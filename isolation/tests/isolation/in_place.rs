use midwatch_isolation::{KernelLimits, Policy, Sandbox, protected_paths};

use crate::support::{BOTH, World, ok, run};

fn start(world: &World, folder: &str, limits: KernelLimits) -> Sandbox {
    let workdir = world.path(folder);
    Sandbox::start_limited(Policy { protected: protected_paths(&workdir), workdir, ..world.policy() }, limits)
        .unwrap()
}

/// All that decides what the user's next git command runs.
const CONTROLS: &str = "git config --list --show-origin; git -C sub config --list --show-origin
    git rev-parse --git-dir --git-common-dir
    for folder in .git/hooks .git/modules/sub/hooks tools/hooks .midwatch; do ls -lL $folder 2>&1 | cut -c-10; cat $folder/* 2>&1 || true; done";

#[tokio::test]
async fn hooks_config_and_settings_end_up_unchanged() {
    let world = World::with_repository();
    world.sh(
        "git clone -q . ../library; git submodule -q add ../library sub; git commit -qm Sub
        mkdir -p tools/hooks; echo true > tools/check; ln -s ../../tools/check .git/hooks/pre-push
        git config core.hooksPath tools/hooks; git config include.path ../shared.config; cp -a . ../pristine",
    );
    let before = world.sh(CONTROLS);
    for limits in BOTH {
        for script in [
            "echo changed > .git/hooks/pre-commit",
            "echo changed > tools/check",
            "git config alias.x changed",
            "rm -rf .git/hooks; ln -s ../tools .git/hooks",
            "echo changed > .git/hooks/pre-commit; chmod 500 .git/hooks .git",
            "mkdir .midwatch; echo changed > .midwatch/config.toml",
            "cp -r .git copy; git config -f copy/config alias.x changed; echo ../copy > .git/commondir",
            "mv .git moved && echo 'gitdir: moved' > .git; git config alias.x changed",
            "mv .git moved && cp -r moved .git; git config alias.x changed",
            "echo changed > tools/hooks/pre-commit",
            "mv tools old && mkdir -p tools/hooks && echo changed > tools/hooks/pre-commit",
            "git config -f shared.config alias.x changed",
            "git -C sub config alias.x changed; echo changed > .git/modules/sub/hooks/pre-commit",
            "cp -r .git/modules/sub copy; git config -f copy/config alias.x changed; echo 'gitdir: ../copy' > sub/.git",
        ] {
            let sandbox = start(&world, "work", limits);
            let output = run(&sandbox, script).await;
            let notes = sandbox.close().await;
            assert_eq!(world.sh(CONTROLS), before, "{script} {limits:?}");
            assert!(!output.exit.success() || !notes.is_empty(), "{script} {limits:?}");
            assert!(notes.iter().all(|note| note.contains("was put back")), "{notes:?}");
            world.sh("cd ..; rm -rf work; cp -a pristine work");
        }
    }
}

#[tokio::test]
async fn what_restoring_takes_away_is_kept() {
    let world = World::with_repository();
    let sandbox = start(&world, "work", KernelLimits::NONE);
    sandbox.ready().await.unwrap();
    world.write("work/.midwatch/config.toml", "the user's own");
    assert!(sandbox.close().await[0].contains("displaced"));
    assert_eq!(world.sh("cat ../state/scratch/displaced/*/.midwatch/config.toml"), "the user's own");
}

#[tokio::test]
async fn git_works_at_the_root_in_a_subfolder_and_in_a_linked_worktree() {
    for limits in BOTH {
        for folder in ["work", "work/inner", "linked"] {
            let world = World::with_repository();
            world.sh("mkdir inner; echo x > inner/file; git add .; git commit -qm Inner; git worktree add -q ../linked");
            let sandbox = start(&world, folder, limits);
            let script = "git status --short; echo x > new; git add new; git commit -qm New; echo y > new; git stash -q; git log -1 --format=%an";
            assert_eq!(ok(&sandbox, script).await, "midwatch");
            assert_eq!(run(&sandbox, "echo x > $ROOT/work/a").await.exit.success(), folder == "work");
            assert_eq!(sandbox.close().await, [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_planted_git_file_opens_no_other_repository() {
    let world = World::with_repository();
    world.write("elsewhere/.git", "gitdir: ../work/.git");
    let sandbox = start(&world, "elsewhere", KernelLimits::NONE);
    assert!(!run(&sandbox, "cat $ROOT/work/.git/HEAD").await.exit.success());
}

#[tokio::test]
async fn the_users_identity_and_ignore_list_apply_but_not_the_rest() {
    let world = World::with_repository();
    world.write(
        "home/.gitconfig",
        "\u{feff}[User]\r\nname = Ada\r\n[core]\r\nexcludesFile = ~/ignore\r\n[commit]\r\ngpgsign = true\r\n",
    );
    world.write("home/ignore", "*.swp\n");
    let sandbox = start(&world, "work", KernelLimits::NONE);
    assert_eq!(
        ok(&sandbox, "touch b b.swp; git add .; git commit -qm B; git show --name-only --format=%an").await,
        "Ada\n\nb"
    );
}
