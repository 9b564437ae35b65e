//! Reads a shell line into the commands it runs. What cannot be known beforehand becomes a hole.

use tree_sitter::{Node, Parser};

use super::wildcard::HOLE;

const LONGEST_LINE: usize = 256 * 1024;
const MOST_SCRIPTS: usize = 32;
const DEEPEST: usize = 64;
/// How far into a wrapper's arguments the wrapped command may start.
const WRAPPER_WORDS: usize = 24;

/// Programs that run the command in their arguments.
const WRAPPERS: &str = "builtin busybox chroot chrt command coproc doas env exec flock ionice ltrace nice nohup \
    parallel setsid stdbuf strace sudo taskset time timeout unshare watch xargs";
const SHELLS: &str = "ash bash dash fish ksh script sh su zsh";
/// Syntax that runs nothing but the commands inside it.
const INERT: &str = "ansi_c_string arithmetic_expansion array binary_expression brace_expression case_item \
    case_statement command_name command_substitution comment compound_statement concatenation do_group \
    elif_clause else_clause expansion extglob_pattern file_descriptor for_statement function_definition \
    heredoc_body heredoc_content heredoc_end heredoc_redirect heredoc_start herestring_redirect if_statement list \
    negated_command number parenthesized_expression pipeline postfix_expression process_substitution program \
    raw_string redirected_statement regex simple_expansion special_variable_name string string_content subscript subshell \
    ternary_expression test_command test_operator unary_expression variable_assignment variable_assignments \
    variable_name while_statement word";

fn among(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

#[derive(Debug, Default)]
pub(super) struct Line {
    /// Each command as written, unquoted. An allow-list must cover all of them.
    pub written: Vec<String>,
    /// What those amount to without assignments, wrappers, the program's folder or leading options.
    pub implied: Vec<String>,
    /// Words that may name a file to be read.
    pub named: Vec<String>,
    /// Files that output is redirected to.
    pub outputs: Vec<String>,
    scripts_read: usize,
}

impl Line {
    pub fn parse(source: &str) -> Self {
        let mut line = Self::default();
        line.script(source, 0);
        // The grammar takes a continued line for a space, but the shell joins the two halves.
        if source.contains("\\\n") {
            let joined: Vec<_> = source.split("\\\\").map(|part| part.replace("\\\n", "")).collect();
            line.script(&joined.join("\\\\"), 0);
        }
        line
    }

    fn unknown(&mut self) {
        self.written.push(HOLE.into());
    }

    fn script(&mut self, source: &str, depth: usize) {
        // The grammar would join a line that starts with a backslash to the one before it.
        let source = &source.replace("\n\\", "\n \\");
        let mut parser = Parser::new();
        self.scripts_read += 1;
        let readable = source.len() <= LONGEST_LINE
            && self.scripts_read <= MOST_SCRIPTS
            && !source.contains(HOLE)
            && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
        match readable.then(|| parser.parse(source, None)).flatten() {
            Some(tree) => {
                if tree.root_node().has_error() {
                    self.unknown();
                }
                self.walk(tree.root_node(), source, depth);
            }
            None => self.unknown(),
        }
    }

    fn walk(&mut self, node: Node<'_>, source: &str, depth: usize) {
        if depth > DEEPEST {
            return self.unknown();
        }
        if is_doubtful(node, source) {
            self.unknown();
        }
        match node.kind() {
            "command" | "declaration_command" | "unset_command" => self.command(node, source, depth),
            "file_redirect" => self.redirect(node, source),
            kind if among(INERT, kind) => {}
            _ => self.unknown(),
        }
        children(node).into_iter().for_each(|child| self.walk(child, source, depth + 1));
    }

    fn redirect(&mut self, node: Node<'_>, source: &str) {
        let Some(target) = redirect_parts(node).0 else { return };
        let (operator, file) = (&source[node.start_byte()..target.start_byte()], word(target, source));
        if !operator.contains('>') {
            self.named.push(file);
        } else if file != "/dev/null" && !(operator.trim_end().ends_with('&') && target.kind() == "number") {
            self.outputs.push(file);
        }
    }

    fn command(&mut self, node: Node<'_>, source: &str, depth: usize) {
        let mut parts = children(node);
        parts.retain(|part| !part.kind().ends_with("_redirect"));
        let assignments = match node.child(0).filter(|keyword| !keyword.is_named()) {
            Some(keyword) => {
                parts.insert(0, keyword);
                0
            }
            None => parts.iter().take_while(|part| part.kind() == "variable_assignment").count(),
        };
        parts.extend(words_after_redirects(node));
        let mut words: Vec<String> = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            // The grammar splits some words that the shell does not.
            let joined = index > assignments && parts[index - 1].end_byte() == part.start_byte();
            match words.last_mut().filter(|_| joined) {
                Some(last) => last.push_str(&word(*part, source)),
                None => words.push(word(*part, source)),
            }
        }
        self.written.push(words.join(" "));
        let words = &words[assignments..];
        let Some((first, arguments)) = words.split_first() else { return };
        if !among("echo printf", program(first)) {
            self.named.extend_from_slice(arguments);
        }
        self.run(words, depth);
        self.unwrap(program(first), arguments, depth);
    }

    /// Notes every command that a wrapper may be running, since its own options are not known.
    fn unwrap(&mut self, wrapper: &str, arguments: &[String], depth: usize) {
        let wraps = among(WRAPPERS, wrapper);
        if !wraps && wrapper != "find" {
            return;
        }
        let fed = arguments
            .iter()
            .map(|word| program(word))
            .chain([wrapper])
            .any(|name| among("xargs parallel", name));
        let mut words: Vec<String> = arguments.iter().map(|word| word.replace("{}", "\0")).collect();
        if fed {
            words.push(HOLE.into());
        }
        let is_start = |at: &usize| wraps || (*at > 0 && among("-exec -execdir -ok -okdir", &words[at - 1]));
        let is_program = |at: &usize| {
            let is_assignment = words[*at].split(HOLE).next().is_some_and(|known| known.contains('='));
            !(is_assignment || wraps && arguments[*at] == "{}")
        };
        for start in (0..arguments.len()).filter(is_start).filter(is_program).take(WRAPPER_WORDS) {
            let mut inner = words[start..].split(|word| !wraps && among("; +", word));
            self.run(inner.next().unwrap_or_default(), depth);
        }
    }

    /// Notes one program with its arguments, and any shell code that it is given to run.
    fn run(&mut self, words: &[String], depth: usize) {
        let Some((first, arguments)) = words.split_first() else { return };
        let name = program(first);
        let is_option = |word: &String| word.starts_with(['-', '+']);
        for skipped in 0..=arguments.len().min(WRAPPER_WORDS) {
            let rest = arguments[skipped..].iter().map(String::as_str);
            self.implied.push(std::iter::once(name).chain(rest).collect::<Vec<_>>().join(" "));
            // Only an option, or what may be its value, can stand before a subcommand.
            if !arguments[skipped.saturating_sub(1)..].iter().take(skipped.min(1) + 1).any(is_option) {
                break;
            }
        }

        let mut operands = arguments.iter().filter(|word| !is_option(word));
        let has_flag = |letter| {
            arguments
                .iter()
                .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
        };
        match name {
            "eval" => self.script(&arguments.join(" "), depth + 1),
            "trap" => operands.take(1).for_each(|code| self.script(code, depth + 1)),
            "alias" => self.unknown(),
            _ if among(SHELLS, name) && has_flag('c') => {
                operands.for_each(|code| self.script(code, depth + 1))
            }
            _ if among(SHELLS, name) || among(". source", name) => {
                let is_file = |script: &String| !script.contains(HOLE) && !script.starts_with("/dev/");
                if has_flag('s') || !operands.next().is_some_and(is_file) {
                    self.unknown();
                }
            }
            _ => {}
        }
    }
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

/// In `git >log push`, the grammar gives `push` to the redirection.
fn words_after_redirects(command: Node<'_>) -> Vec<Node<'_>> {
    let ends_here = |outer: &Node<'_>| outer.end_byte() == command.end_byte();
    let statement = std::iter::successors(Some(command), Node::parent)
        .find(|outer| outer.kind() == "redirected_statement" || !ends_here(outer))
        .filter(|outer| outer.kind() == "redirected_statement");
    let mut redirects = statement.map(children).unwrap_or_default();
    let mut words = Vec::new();
    while let Some(redirect) = redirects.pop() {
        let mut cursor = redirect.walk();
        match redirect.kind() {
            "file_redirect" => words.extend(redirect_parts(redirect).1),
            "heredoc_redirect" => {
                words.extend(redirect.children_by_field_name("argument", &mut cursor));
                redirects.extend(redirect.children_by_field_name("redirect", &mut cursor));
            }
            _ => {}
        }
    }
    words.sort_by_key(Node::start_byte);
    words
}

/// A redirection's target, and the words after it. One that closes a descriptor has no target.
fn redirect_parts(redirect: Node<'_>) -> (Option<Node<'_>>, Vec<Node<'_>>) {
    let closes = redirect.children(&mut redirect.walk()).any(|part| part.kind().ends_with("&-"));
    let mut cursor = redirect.walk();
    let mut words = redirect.children_by_field_name("destination", &mut cursor);
    (if closes { None } else { words.next() }, words.collect())
}

/// Whether the grammar may have overlooked a command here, or read the text differently from `sh`.
fn is_doubtful(node: Node<'_>, source: &str) -> bool {
    let (before, text) = (&source[..node.start_byte()], &source[node.byte_range()]);
    let after = &source[node.end_byte()..];
    let mut outer = std::iter::successors(node.parent(), Node::parent);
    match node.kind() {
        "comment" => {
            let rest = before.strip_suffix([' ', '\t', '\n', ';', '&', '|', '(']);
            rest.map_or(!before.is_empty(), |rest| rest.ends_with('\\'))
        }
        "raw_string" => hides_a_command(text) && outer.any(|outer| outer.kind().ends_with("expansion")),
        "command_name" => among("! { do elif else for if then until while case function", text),
        "ansi_c_string" => text.contains("\\'"),
        "heredoc_body" if is_quoted_heredoc(node, source) => false,
        "heredoc_body" => {
            let parts = children(node);
            let found =
                parts.iter().map(|part| &source[part.byte_range()]).filter(|part| part.starts_with('$'));
            text.contains('`')
                || text.matches("$(").count() > found.map(|part| part.matches("$(").count()).sum()
        }
        "heredoc_content" => false,
        "heredoc_end" => {
            let strips_tabs =
                node.parent().is_some_and(|redirect| source[redirect.byte_range()].starts_with("<<-"));
            let before = if strips_tabs { before.trim_end_matches('\t') } else { before };
            !before.ends_with('\n') || after.starts_with(|c| c != '\n')
        }
        // Words that the grammar gave to a redirection, with no command to take them.
        "redirected_statement" => {
            let mut body = node.child_by_field_name("body");
            while let Some(outer) = body.filter(|body| among("list negated_command pipeline", body.kind())) {
                body = children(outer).pop();
            }
            let has_words = |part: Node<'_>| !redirect_parts(part).1.is_empty();
            body.is_none_or(|body| body.kind() != "command") && children(node).into_iter().any(has_words)
        }
        "number" => after.starts_with(['<', '>']),
        // To `sh`, `&>` ends one command and begins another.
        "file_redirect" if text.starts_with('&') => {
            let goes_on = after.trim_start_matches(' ').starts_with(|c| !";&|)\n".contains(c));
            goes_on || !redirect_parts(node).1.is_empty()
        }
        "command_substitution" => text.starts_with('`') && text.contains('\\'),
        "compound_statement" => text.starts_with("(("),
        // To `sh` these are plain commands, which any operator ends.
        "test_command" => text.starts_with("((") || text.contains([';', '|', '&', '\n']),
        _ => node.child_count() == 0 && hides_a_command(text),
    }
}

fn is_quoted_heredoc(body: Node<'_>, source: &str) -> bool {
    let parts = body.parent().map(children).unwrap_or_default();
    parts
        .iter()
        .any(|part| part.kind() == "heredoc_start" && source[part.byte_range()].contains(['\'', '"', '\\']))
}

fn hides_a_command(text: &str) -> bool {
    let bare = text.replace("\\\\", "").replace("\\`", "").replace("\\$", "");
    bare.contains('`') || bare.contains("$(")
}

/// What the shell makes of one word.
fn word(node: Node<'_>, source: &str) -> String {
    let text = &source[node.byte_range()];
    match node.kind() {
        "command_name" | "concatenation" => {
            let braces = text.contains('{') && (text.contains(',') || text.contains(".."));
            let mut cursor = node.walk();
            let parts: Vec<_> = node.children(&mut cursor).collect();
            let is_special = |part: &Node<'_>| match &source[part.byte_range()] {
                "{" => braces,
                piece => piece == "[" || piece == "$",
            };
            let known = parts.iter().take_while(|part| !is_special(part));
            let mut value: String = known.map(|part| word(*part, source)).collect();
            value.extend(parts.iter().any(is_special).then_some(HOLE));
            value
        }
        "variable_assignment" => {
            let value = node.child_by_field_name("value").map(|value| word(value, source));
            format!("{}={}", text.split('=').next().unwrap_or_default(), value.unwrap_or_default())
        }
        "raw_string" => text.trim_matches('\'').into(),
        "string" if children(node).iter().all(|part| part.kind() == "string_content") => {
            let inside = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
            unescape(inside, |c| "$`\"\\".contains(c), |_| false)
        }
        "string" => {
            let parts = children(node);
            let first_hole = parts.iter().find(|part| part.kind() != "string_content");
            let known = &source[node.start_byte() + 1..first_hole.map_or(node.end_byte(), Node::start_byte)];
            format!("{}{HOLE}", unescape(known, |c| "$`\"\\".contains(c), |_| false))
        }
        kind if among("word number variable_name", kind) || !node.is_named() => {
            unescape(text, |_| true, |c| "*?[$".contains(c))
        }
        _ => HOLE.into(),
    }
}

fn unescape(text: &str, escapes: impl Fn(char) -> bool, expands: impl Fn(char) -> bool) -> String {
    let mut chars = text.chars().peekable();
    let mut value = String::with_capacity(text.len());
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars.next_if(|next| escapes(*next)).unwrap_or(c),
            _ if expands(c) => HOLE,
            _ => c,
        });
    }
    value
}
