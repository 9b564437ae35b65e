//! The demo's scratch repository: three small shell functions, each with a real bug and a test that shows it.

use std::path::Path;
use std::process::Command;

use midwatch_supervisor::{Error, Result};
use serde_json::json;

pub struct Bug {
    pub name: &'static str,
    pub prompt: &'static str,
    source: &'static str,
    cases: &'static str,
    /// What the built-in script replaces, in turn. All but the last attempt leave the test red.
    fixes: &'static [(&'static str, &'static str, &'static str)],
}

pub const BUGS: [Bug; 3] = [
    Bug {
        name: "leap",
        prompt: "Fix leap years in leap.sh\n\n1900 is reported as a leap year.",
        source: "# Prints yes for a leap year, else no.\nleap() {\n    if [ $(($1 % 4)) -eq 0 ]; then echo yes; else echo no; fi\n}\n",
        cases: "expect yes leap 2024\nexpect no leap 2023\nexpect no leap 1900\nexpect yes leap 2000\n",
        fixes: &[
            (
                "[ $(($1 % 4)) -eq 0 ]",
                "[ $(($1 % 4)) -eq 0 ] && [ $(($1 % 100)) -ne 0 ]",
                "Centuries are no longer leap years.",
            ),
            (
                "-ne 0 ]",
                "-ne 0 ] || [ $(($1 % 400)) -eq 0 ]",
                "Centuries are not leap years unless they divide by 400.",
            ),
        ],
    },
    Bug {
        name: "slug",
        prompt: "Fix repeated dashes in slug.sh\n\nPunctuation next to a space gives two dashes.",
        source: "# Turns a title into a file name.\nslug() {\n    printf %s \"$1\" | tr 'A-Z' 'a-z' | tr -c 'a-z0-9' '-'\n}\n",
        cases: "expect night-watch slug 'Night Watch'\nexpect hello-world slug 'Hello, World'\n",
        fixes: &[("tr -c ", "tr -cs ", "A run of punctuation now becomes one dash.")],
    },
    Bug {
        name: "minutes",
        prompt: "Fix minutes.sh for times like 08:09\n\nA leading zero makes it fail.",
        source: "# Prints the minutes since midnight for HH:MM.\nminutes() {\n    hour=${1%:*} minute=${1#*:}\n    echo $((hour * 60 + minute))\n}\n",
        cases: "expect 750 minutes 12:30\nexpect 489 minutes 08:09\nexpect 0 minutes 00:00\n",
        fixes: &[(
            "hour * 60 + minute",
            "${hour#0} * 60 + ${minute#0}",
            "A leading zero made the shell read octal, so it is dropped first.",
        )],
    },
];

const TEST_RUNNER: &str = r#"# usage: sh test.sh NAME
status=0
expect() {
    wanted=$1; shift
    got=$("$@" 2>&1)
    if [ "$got" = "$wanted" ]; then echo "ok: $*"; else echo "FAILED: $* gave '$got', not '$wanted'"; status=1; fi
}
. "./$1.sh"
. "./tests/$1.sh"
exit $status
"#;

impl Bug {
    pub fn verify(&self) -> String {
        format!("sh test.sh {}", self.name)
    }

    /// The conversation that `script/FILE` plays.
    pub fn script(&self) -> String {
        let path = format!("{}.sh", self.name);
        let look = [json!({ "shell": self.verify() }), json!({ "tool": "read", "args": { "path": path } })];
        let fix = self.fixes.iter().flat_map(|(old, new, summary)| {
            [
                json!({ "tool": "edit", "args": { "path": path, "old": old, "new": new } }),
                json!({ "text": summary }),
            ]
        });
        let paced = |mut turn: serde_json::Value| {
            turn["delay"] = "200ms".into();
            format!("{turn}\n")
        };
        look.into_iter().chain(fix).map(paced).collect()
    }
}

pub fn create(dir: &Path) -> Result<()> {
    let write = || {
        std::fs::create_dir_all(dir.join("tests"))?;
        for bug in &BUGS {
            std::fs::write(dir.join(format!("{}.sh", bug.name)), bug.source)?;
            std::fs::write(dir.join(format!("tests/{}.sh", bug.name)), bug.cases)?;
        }
        std::fs::write(dir.join("test.sh"), TEST_RUNNER)
    };
    write().map_err(Error::io("write the demo's files"))?;
    let commit = [
        "-c",
        "user.name=midwatch",
        "-c",
        "user.email=midwatch@localhost",
        "commit",
        "-qm",
        "Add three functions",
    ];
    for arguments in [&["init", "-qb", "main"][..], &["add", "."], &commit] {
        let mut git = Command::new("git");
        // Nothing of the user's, such as a signing key or a hook, has a say in a scratch repository.
        git.args(arguments)
            .current_dir(dir)
            .env_clear()
            .envs(["PATH", "SYSTEMROOT"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        let output = git.output().map_err(Error::io("run git; install it and put it on PATH"))?;
        if !output.status.success() {
            return Err(Error::Failed(format!(
                "git failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
    }
    Ok(())
}
