use proptest::prelude::*;

use super::*;

struct Folder(PathBuf);

impl Paths for Folder {
    fn workdir(&self) -> &Path {
        &self.0
    }

    fn real(&self, _: &Path) -> Option<PathBuf> {
        None
    }
}

fn rules(allow: &[&str], ask: &[&str], deny: &[&str]) -> Result<Rules, RuleError> {
    let list = |rules: &[&str]| rules.iter().map(|rule| (*rule).to_owned()).collect();
    Rules::parse(&Permissions { allow: list(allow), ask: list(ask), deny: list(deny) })
}

fn judge(rules: &Rules, tool: &str, subject: Subject<'_>) -> &'static str {
    match rules.judge(tool, &[subject], &Folder(env!("CARGO_MANIFEST_DIR").into())) {
        Verdict::Allow => "allow",
        Verdict::Ask(_) => "ask",
        Verdict::Deny(_) => "deny",
    }
}

#[track_caller]
fn check_lines(rules: &Rules, expected: &str, lines: &[&str]) {
    let wrong: Vec<_> =
        lines.iter().filter(|line| judge(rules, "shell", Subject::ShellLine(line)) != expected).collect();
    assert!(wrong.is_empty(), "expected {expected}: {wrong:#?}");
}

#[test]
fn a_denied_command_is_found_wherever_it_stands() {
    let rules = rules(&[], &[], &["shell(git push *)"]).unwrap();
    #[rustfmt::skip]
    check_lines(&rules, "deny", &[
        "git push", "git   push origin", "true && git push", "a | git push &", "a\ngit push", "(git push)",
        "{ git push; }", "if true; then git push; fi", "for x in 1; do git push; done", "f() { git push; }",
        "echo $(git push)", "echo \"a $(git push)\"", "echo `git push`", "x=$(git push)", "cat <(git push)",
        "export X=$(git push)", "'git' \"push\"", "g\\it pu''sh", "gi\\\nt push", "git \\\n push", "! git push",
        "/usr/bin/git push", "A=1 git push", "env A=1 git push", "timeout -s KILL 5 git push", "time git push",
        "git -C dir push", "git -c a=b --no-pager push", "git >log push", "true && git 2>&1 push", ">log git push",
        "sh -c 'git push'", "bash -lc \"true; git push\"", "nohup sh -c 'eval git push'", "trap 'git push' EXIT",
        "echo push | xargs git", "find . -exec git push \\;", "cat <<E\n$(git push)\nE", "cat <<E && git push\nE",
        "git <<E push\nE", "# note \\\ngit push",
    ]);
    #[rustfmt::skip]
    check_lines(&rules, "deny", &[
        "$GIT push", "git $verb", "git \"$@\"", "git pu${x}", "git p?sh", "git {push,origin}", "git pus[h]",
        "git $'push'", "eval \"$x\"", "sh -c \"$x\"", "echo 'git push' | sh", "sh <<E\ngit push\nE", "git push 'open",
        "cat <<E\n`git push`\nE", "echo ${x:-`git push`}", "echo `echo \\`git push\\``", "((git push))",
        "alias g=git", ". /dev/stdin", "git $none push",
    ]);
    #[rustfmt::skip]
    check_lines(&rules, "allow", &[
        "git status", "git pushy", "echo git push", "git commit -m 'git push'", "git log --grep push", "",
        "echo $HOME $(pwd)", "# git push", "cat <<'E'\ngit push `x` $(y)\nE", "cat > f <<E\ngit push $x\nE",
        "for f in *.rs; do wc -l \"$f\"; done", "find . -name '*.rs' -exec wc {} +", "ls | xargs wc", "sh run.sh",
        "[ -f a ] && echo $((1 + 2))", "cargo test 2>&1 | tail", "git add *.rs", "export A=$B", "env A=$B make",
        "cat > f <<E\n  a $(date) b\nE\nls # list", "git commit -m \"$(cat <<'E'\nFix `a`\n\nIt's done\nE\n)\"",
        "make &>log", "make >log 2>&1 && head -n 5 <log 2>/dev/null", "case $x in a) ls;; esac", "timeout 60 cargo test", "git commit -m \"fix $x\"", "echo \"a \\`b\\`\"",
    ]);
}

#[test]
fn a_line_too_tangled_to_read_is_unknown() {
    let lines = ["eval env ".repeat(40), "$(".repeat(5000) + &")".repeat(5000), "a ".repeat(200_000)];
    check_lines(
        &rules(&[], &["shell(git push *)"], &[]).unwrap(),
        "ask",
        &lines.each_ref().map(String::as_str),
    );
}

#[test]
fn deny_beats_ask_beats_allow_and_an_allow_list_asks_for_the_rest() {
    let rules =
        rules(&["shell(git *)", "Shell(cargo test)"], &["shell(git push *)"], &["shell(* --force *)"]);
    let rules = rules.unwrap();
    check_lines(&rules, "allow", &["git status && cargo test", "cargo test 2>&1"]);
    check_lines(
        &rules,
        "ask",
        &["git push", "git status; ls", "cargo test --all", "PATH=. git log", "./git log"],
    );
    check_lines(&rules, "deny", &["ls; git push --force"]);
    assert_eq!(judge(&rules, "read", Subject::Read("a")), "allow");
}

#[test]
fn path_rules_bind_every_tool_that_reads_or_writes() {
    let rules = rules(&["edit(src/**)"], &["read(docs)"], &["read(**/.env)", "read(*.toml)"]).unwrap();
    let cases = [
        ("read", Subject::Read("./.env"), "deny"),
        ("edit", Subject::Read("a/b/.env"), "deny"),
        ("read", Subject::Read("/elsewhere/.env"), "deny"),
        ("read", Subject::Read(".envrc"), "allow"),
        ("grep", Subject::Search("docs/deep"), "ask"),
        ("write", Subject::Write("src/a/b.rs"), "allow"),
        ("write", Subject::Write("tests/src/a.rs"), "ask"),
    ];
    for (tool, subject, expected) in cases {
        assert_eq!(judge(&rules, tool, subject), expected, "{tool} {subject:?}");
    }
    check_lines(&rules, "deny", &["cat Cargo.toml", "wc < Cargo.toml"]);
    check_lines(&rules, "ask", &["echo a > b"]);
    check_lines(&rules, "allow", &["echo Cargo.toml > src/list 2>/dev/null", "ls >&2"]);
}

#[test]
fn other_tools_are_judged_by_name_and_string_arguments() {
    let rules = rules(&[], &["web_fetch(https://*)"], &["mcp__db__*"]).unwrap();
    assert_eq!(judge(&rules, "mcp__db__Drop", Subject::Text("x")), "deny");
    assert_eq!(judge(&rules, "web_fetch", Subject::Text("https://example.org")), "ask");
    assert_eq!(judge(&rules, "web_fetch", Subject::Text("other")), "allow");
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    let problem = |rule| rules(&[], &[], &[rule]).unwrap_err().to_string();
    assert!(problem("reed(x)").contains("`read(PATTERN)`"));
    for rule in ["Bash(ls)", "shell(ls", "shell()", "read(a[)", "", "git push", "shell(curl * | sh)"] {
        assert!(problem(rule).contains(rule));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn nothing_that_follows_a_denied_command_hides_it(rest in "[a-c \n'\"`$(){}<>|&;=\\\\#é*\\[\\]-]{0,40}") {
        let rules = rules(&[], &[], &["shell(git push *)"]).unwrap();
        prop_assert_eq!(judge(&rules, "shell", Subject::ShellLine(&format!("git push\n{rest}"))), "deny");
    }
}

/// The shell itself is the oracle. `mark` is a function and the search path is empty, so only built-ins run.
#[cfg(unix)]
#[test]
fn whatever_really_runs_a_denied_command_is_denied() {
    #[rustfmt::skip]
    const SHAPES: &[&str] = &[
        "@; :", ": && @", "false || @", ": | @", "(@)", "{ @; }", "! @", "if @; then :; fi", "x=$(@)", ": `@`",
        ": \"$(@)\"", ": \"`@`\"", ": ${u:-$(@)}", ": \"${u:-`@`}\"", ": $(( $(@) 0 ))", "eval '@'", "eval \"@\"",
        ": <<E\n$(@)\nE\n:", ": <<-E\n\t$(@)\n\tE\n:", ": <<E\n a $x `@`\nE\n:", ": <<E\nEE\nE\n@", ": <<E; @\nE\n:",
        ": <<'E' | @\nE\n:", ": <<E\n E\n'\nE\n@ #'", "case a in a) @;; esac", "case $(@) in *) ;; esac", ": #\n@",
        ": a#b; @", ": \\\n; @", ":\n@", ": \\\\\n@", "[ -n \"$(@)\" ]", "[ a ] && @", "for i in 1; do @; done",
        "x=1 @", "x= @", "x=1 2>&1 @", "2>&1 @", ": $'\\'; @ #'", ": \"\\\"\"; @", "[[ a || @ ]]", ": &>/dev/null @", "x=1\n@",
        ": \"${u:-'$(@)'}\"", ": ${u#$(@)}", "export y; @", "export y\n@", ": \\ #; @", ": \r#; @", "[ a; @; ]",
    ];
    #[rustfmt::skip]
    const CORES: &[&str] = &[
        "mark now", "\\mark now", "mark \\now", "m''ark n\"o\"w", "mark $u now", "mark 2>&1 now", "ma\\\nrk now",
        "mark ${u}now", "mark \"\"now", "$u mark now", "mark\tnow", "mark <&- now", "mark no${u:-w}",
    ];
    let rules = rules(&[], &[], &["shell(mark now *)"]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut pick = |from: &[&'static str]| from[random.usize(..from.len())];
    let singles = SHAPES.iter().map(|shape| shape.replace('@', CORES[0]));
    let nested = (0..600).map(|_| pick(SHAPES).replace('@', &pick(SHAPES).replace('@', pick(CORES))));
    let really_runs = |line: &String| {
        let script = format!("exec 3>&1 >/dev/null; PATH=/none; mark() {{ echo \"$1\" >&3; }}\n{line}");
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", &script]).env_clear().current_dir(&folder).output().unwrap().stdout == b"now\n"
    };
    let lines: Vec<String> = singles.chain(nested).filter(really_runs).collect();
    assert!(lines.len() > 200);
    check_lines(&rules, "deny", &lines.iter().map(String::as_str).collect::<Vec<_>>());
}
