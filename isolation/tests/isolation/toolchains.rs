//! Real projects set up, build and pass under the default policy, with this machine's toolchains.

use midwatch_isolation::{Network, Policy, Sandbox};

use crate::support::{BOTH, World, ok, serve};

/// Runs `setup` with the network and `check` without. `$REGISTRY` serves the folder `registry`.
async fn builds(project: impl Fn(&World), setup: &str, check: &str) {
    for limits in BOTH {
        let world = World::new();
        project(&world);
        let mut policy = world.policy();
        let inherited = ["PATH", "HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "CARGO_HOME", "PYENV_ROOT"];
        policy.env.extend(std::env::vars().filter(|(name, _)| inherited.contains(&name.as_str())));
        policy.env.insert("REGISTRY".into(), format!("http://127.0.0.1:{}", serve(&world.path("registry"))));
        for (network, script) in [(Network::On, setup), (Network::Off, check)] {
            let sandbox = Sandbox::start_limited(Policy { network, ..policy.clone() }, limits).unwrap();
            ok(&sandbox, script).await;
            sandbox.close().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs cargo"]
async fn cargo() {
    let project = |world: &World| {
        world.write("work/dep/Cargo.toml", "[package]\nname = 'dep'\nversion = '1.0.0'\nedition = '2021'");
        world.write("work/dep/src/lib.rs", "pub const TWO: u8 = 2;");
        world.write("work/Cargo.toml", "[package]\nname = 'app'\nedition = '2021'");
        world.write("work/build.rs", "fn main() {}");
        world.write("work/src/lib.rs", "#[test] fn two() { assert_eq!(dep::TWO, 2) }");
        world
            .sh("mv dep ..; cd ../dep; git init -q; git add .; git commit -qm Dep; mv ../dep ../work/origin");
    };
    builds(
        project,
        "cargo add --git file://$PWD/origin dep; cargo fetch; rm -rf origin",
        "cargo test --lib | grep '1 passed'",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs npm"]
async fn npm() {
    let project = |world: &World| {
        world.write("package/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
        world.write("package/index.js", "module.exports = 2");
        world.write("work/package.json", r#"{"scripts": {"test": "node --test"}}"#);
        world.write("work/two.test.js", "require('assert').equal(require('dep'), 2)");
        world.sh("cd ..; mkdir registry; tar czf registry/dep.tgz package");
    };
    builds(
        project,
        "npm install --no-audit --no-update-notifier --registry $REGISTRY $REGISTRY/dep.tgz",
        "npm ci --offline --no-audit; npm test | grep 'pass 1'",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs python3 with venv and pytest"]
async fn python() {
    let project = |world: &World| {
        world.write("wheel/dep.py", "TWO = 2");
        world.write("wheel/dep-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1.0\n");
        world.write(
            "wheel/dep-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        world.write("wheel/dep-1.0.dist-info/RECORD", "");
        world.write("work/test_two.py", "import dep\ndef test_two(tmp_path):\n    (tmp_path / 'f').write_text('x')\n    assert dep.TWO == 2\n");
        world.sh("mkdir ../registry; cd ../wheel; git init -q; git add .; git archive -o ../registry/dep-1.0-py3-none-any.whl $(git write-tree) --format=zip");
    };
    let setup = "python3 -m venv --system-site-packages .venv; .venv/bin/pip install --no-index $REGISTRY/dep-1.0-py3-none-any.whl";
    builds(project, setup, ".venv/bin/python -m pytest | grep '1 passed'").await;
}

#[tokio::test]
#[ignore = "needs make and cc"]
async fn make() {
    let project = |world: &World| {
        world.write("work/app.c", "#include <stdio.h>\nint main(void) { return puts(\"passed\") < 0; }");
        world.write("work/Makefile", "test: app\n\t./app\n");
    };
    builds(project, "make -n", "make -j2 test | grep passed").await;
}
