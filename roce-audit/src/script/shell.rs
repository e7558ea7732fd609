//! The commands of a shell script, by tree-sitter's grammar for Bash. Nothing is run.

use std::collections::HashMap;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

/// Each use of a variable repeats its value, so a longer one is taken to be out of sight.
const MAX_VARIABLE_BYTES: usize = 256;
const MAX_WORDS: usize = 256;
/// Of `sh -c` inside `sh -c`, and of quotes inside a word.
const MAX_DEPTH: usize = 8;
/// These run the rest of their words.
const WRAPPERS: [&str; 11] = [
    "sudo", "env", "exec", "command", "nohup", "timeout", "nsenter", "chroot", "ip", "xargs",
    "time",
];
const REMOTE_SHELLS: [&str; 3] = ["ssh", "pdsh", "clush"];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];

/// A command with the variables that the script has set filled in. Any other keeps its `$`.
#[derive(Default)]
pub struct ShellCommand<'a> {
    pub text: &'a str,
    /// An assignment is one word, "NAME=VALUE".
    pub words: Vec<String>,
    /// The file that its output goes to.
    pub output: Option<String>,
    pub hides_errors: bool,
    /// It is in a function or a case, which may be for another occasion.
    pub is_optional: bool,
    /// That, or whether it runs depends on a test.
    pub is_in_branch: bool,
    /// For an assignment.
    pub seen_by: SeenBy,
    /// It is a shell, and its own script is read next.
    pub has_inner_script: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SeenBy {
    #[default]
    Shell,
    /// It stands in front of that command, and is visited after it.
    OneCommand,
    All,
}

impl ShellCommand<'_> {
    /// The words after `program`, if that is what it runs.
    pub fn arguments_of(&self, program: &str) -> Option<&[String]> {
        let is_program = |word: &String| match word.strip_prefix('$') {
            Some(variable) if !variable.contains('/') => {
                variable.trim_matches(['{', '}']).eq_ignore_ascii_case(program)
            }
            _ => file_name(word) == program,
        };
        let is_wrapped = WRAPPERS.contains(&file_name(self.words.first()?));
        let at = self.words.iter().position(is_program)?;
        let only_looks = self.words[..at].iter().any(|word| word == "-v");
        (at == 0 || is_wrapped && !only_looks).then(|| &self.words[at + 1..])
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_known(word: &str) -> bool {
    !word.contains(['$', '`'])
}

/// What the syntax around a command does to it.
#[derive(Clone, Copy, Default)]
struct ShellContext<'t> {
    output: Option<Node<'t>>,
    /// A here-document.
    input: Option<Node<'t>>,
    seen_by: SeenBy,
    hides_errors: bool,
    is_in_branch: bool,
    is_optional: bool,
}

/// Reads a script, and remembers the variables that it sets.
#[derive(Default)]
pub struct Shell {
    variables: HashMap<String, String>,
    /// The first line that is not shell.
    pub unparsed: Option<usize>,
}

impl Shell {
    /// Gives each command to `visit`, in the order of the text.
    pub fn read(&mut self, script: &str, visit: &mut dyn FnMut(&ShellCommand<'_>)) {
        self.read_at(0, script, ShellContext::default(), visit);
    }

    fn read_at(
        &mut self,
        depth: usize,
        script: &str,
        outer: ShellContext<'_>,
        visit: &mut dyn FnMut(&ShellCommand<'_>),
    ) {
        let tree = if depth < MAX_DEPTH { parse(script) } else { None };
        let Some(tree) = tree else {
            self.unparsed.get_or_insert(1);
            return;
        };
        let mut cursor = tree.walk();
        let around = ShellContext { output: None, input: None, seen_by: SeenBy::Shell, ..outer };
        let mut waiting = vec![(tree.root_node(), around)];
        while let Some((node, around)) = waiting.pop() {
            if node.is_error() || node.is_missing() {
                self.unparsed.get_or_insert(node.start_position().row + 1);
            }
            if let Some(mut command) = self.command(node, around, script) {
                let piped = around.input.filter(|_| reads_script_from_input(&command));
                command.has_inner_script = piped.is_some() || inner_script(&command).is_some();
                visit(&command);
                if let Some(inner) = inner_script(&command) {
                    self.read_at(depth + 1, inner, around, visit);
                } else if let Some(redirect) = piped {
                    self.read_here_document(depth + 1, redirect, script, around, visit);
                }
            }
            let children: Vec<Node<'_>> = node.children(&mut cursor).collect();
            for at in (0..children.len()).rev() {
                waiting.push((children[at], around_child(node, &children, at, around, script)));
            }
        }
    }

    /// Another shell reads it. This one fills in its variables first, unless the delimiter is quoted.
    fn read_here_document(
        &mut self,
        depth: usize,
        redirect: Node<'_>,
        script: &str,
        around: ShellContext<'_>,
        visit: &mut dyn FnMut(&ShellCommand<'_>),
    ) {
        let part = |kind| redirect.children(&mut redirect.walk()).find(|part| part.kind() == kind);
        let (Some(start), Some(body)) = (part("heredoc_start"), part("heredoc_body")) else {
            return;
        };
        let text = |node: Node<'_>| script.get(node.byte_range()).unwrap_or_default();
        let mut inner = Self::default();
        if text(start).contains(['\'', '"', '\\']) {
            inner.read_at(depth, text(body), around, visit);
        } else {
            let used = text(body).split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let known = used.filter_map(|name| self.variables.get_key_value(name));
            inner.variables = known.map(|(name, value)| (name.clone(), value.clone())).collect();
            let unescaped = text(body).replace(r"\\", "\\").replace(r"\$", "$").replace(r"\`", "`");
            inner.read_at(depth, &unescaped, around, visit);
        }
        let line = inner.unparsed.map(|line| line + body.start_position().row);
        self.unparsed = self.unparsed.or(line);
    }

    fn command<'a>(
        &mut self,
        node: Node<'_>,
        around: ShellContext<'_>,
        script: &'a str,
    ) -> Option<ShellCommand<'a>> {
        let text = script.get(node.byte_range())?;
        let of_field = |name| script.get(node.child_by_field_name(name)?.byte_range());
        let mut words = Vec::new();
        match node.kind() {
            "variable_assignment" => {
                let name = of_field("name")?;
                let value = node.child_by_field_name("value");
                let value = value.map(|value| self.expand(0, value, script)).unwrap_or_default();
                self.assign(name, &value, around.is_in_branch);
                words.push(format!("{name}={value}"));
            }
            "for_statement" => {
                self.variables.remove(of_field("variable")?);
                return None;
            }
            // Its assignments follow as commands of their own.
            "declaration_command" | "unset_command" => {
                let mut cursor = node.walk();
                let parts = node.children(&mut cursor).take(MAX_WORDS);
                let parts = parts.filter(|part| part.kind() != "variable_assignment");
                words.extend(parts.map(|part| self.expand(0, part, script)));
            }
            "command" => {
                let mut cursor = node.walk();
                let arguments = node.children_by_field_name("argument", &mut cursor);
                for word in
                    node.child_by_field_name("name").into_iter().chain(arguments).take(MAX_WORDS)
                {
                    let value = self.expand(0, word, script);
                    if word.kind().ends_with("expansion") {
                        words.extend(value.split_whitespace().map(String::from));
                    } else {
                        words.push(value);
                    }
                }
            }
            _ => return None,
        }
        let output = around.output.map(|file| self.expand(0, file, script));
        Some(ShellCommand {
            text,
            words,
            output,
            hides_errors: around.hides_errors,
            is_optional: around.is_optional,
            is_in_branch: around.is_in_branch,
            seen_by: around.seen_by,
            has_inner_script: false,
        })
    }

    /// A variable to which a branch may give another value is out of sight from then on.
    fn assign(&mut self, name: &str, value: &str, is_in_branch: bool) {
        let may_differ = is_in_branch && self.variables.get(name).is_some_and(|old| old != value);
        let is_hidden = may_differ || value.len() > MAX_VARIABLE_BYTES;
        self.variables
            .insert(name.into(), if is_hidden { format!("${name}") } else { value.into() });
    }

    fn expand(&self, depth: usize, node: Node<'_>, script: &str) -> String {
        let text = script.get(node.byte_range()).unwrap_or_default();
        match node.kind() {
            "simple_expansion" | "expansion" => {
                let name = text.trim_start().trim_matches(['$', '{', '}']);
                let space = &text[..text.len() - text.trim_start().len()];
                self.variables
                    .get(name)
                    .map_or_else(|| text.into(), |value| format!("{space}{value}"))
            }
            "raw_string" => text.trim_matches('\'').into(),
            "string_content" => text.replace("\\\n", "").replace("\\\"", "\"").replace("\\$", "$"),
            "command_substitution" => "$(...)".into(),
            "string" | "concatenation" | "command_name" if depth < MAX_DEPTH => {
                let mut word = String::new();
                let mut end = node.start_byte();
                for part in node.children(&mut node.walk()) {
                    // The grammar leaves the line ends of a string to no part.
                    word += script.get(end..part.start_byte()).unwrap_or_default();
                    end = part.end_byte();
                    if part.kind() != "\"" {
                        word += &self.expand(depth + 1, part, script);
                    }
                }
                word
            }
            _ => text.into(),
        }
    }
}

/// Recovery from errors can take time out of proportion, so the steps are counted.
fn parse(script: &str) -> Option<tree_sitter::Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut rounds = 0;
    let mut count = |_: &ParseState| {
        rounds += 1;
        if rounds > 100 + script.len() / 16 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let mut rest = |offset: usize, _| script.as_bytes().get(offset..).unwrap_or_default();
    parser.parse_with_options(
        &mut rest,
        None,
        Some(ParseOptions::new().progress_callback(&mut count)),
    )
}

/// Of `sh -c SCRIPT`, with any other letters in that option; or of `ssh HOST SCRIPT`.
fn inner_script<'c>(command: &'c ShellCommand<'_>) -> Option<&'c str> {
    if let Some(arguments) = REMOTE_SHELLS.into_iter().find_map(|shell| command.arguments_of(shell))
    {
        return arguments.last().map(String::as_str).filter(|last| last.contains(' '));
    }
    let arguments = SHELLS.into_iter().find_map(|shell| command.arguments_of(shell))?;
    let takes_script =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let after = &arguments[arguments.iter().position(takes_script)? + 1..];
    after.iter().find(|word| *word != "--").map(String::as_str)
}

/// A shell that is given no file to run.
fn reads_script_from_input(command: &ShellCommand<'_>) -> bool {
    let arguments = SHELLS.into_iter().find_map(|shell| command.arguments_of(shell));
    arguments.is_some_and(|arguments| arguments.iter().all(|word| word.starts_with('-')))
}

fn around_child<'t>(
    parent: Node<'t>,
    children: &[Node<'t>],
    at: usize,
    mut around: ShellContext<'t>,
    script: &str,
) -> ShellContext<'t> {
    let text = |node: &Node<'_>| script.get(node.byte_range()).unwrap_or_default();
    match (parent.kind(), &children[at + 1..]) {
        ("redirected_statement", redirects) if at == 0 => {
            let is_of_output =
                |redirect: &&Node<'_>| text(redirect).trim_start_matches('1').starts_with('>');
            let redirect = redirects.iter().find(is_of_output);
            around.output =
                redirect.and_then(|redirect| redirect.child_by_field_name("destination"));
            around.input = redirects.iter().copied().find(|it| it.kind() == "heredoc_redirect");
        }
        ("declaration_command", _) => {
            let mut words = text(&parent).split_whitespace();
            if words.next() == Some("export") || words.next() == Some("-x") {
                around.seen_by = SeenBy::All;
            }
        }
        ("list", [operator, other]) => {
            around.hides_errors |=
                operator.kind() == "||" && ["true", ":", "/bin/true"].contains(&text(other));
            // The grammar puts a redirection around the whole list that it ends.
            around.output = None;
        }
        ("pipeline", [_, next, ..]) => {
            let is_tee = text(next).split_whitespace().take(2).any(|word| word == "tee");
            let file = next.children_by_field_name("argument", &mut next.walk()).last();
            around.output = if is_tee { file } else { None };
        }
        ("list", []) => {
            around.is_in_branch |= children[0].kind() == "test_command"
                || children.get(1).is_some_and(|operator| operator.kind() == "||");
        }
        ("if_statement", _) => around.is_in_branch = true,
        ("case_statement" | "function_definition", _) => {
            around.is_in_branch = true;
            around.is_optional = true;
        }
        ("command", _) => {
            let is_in_branch = around.is_in_branch;
            around = ShellContext {
                is_in_branch,
                seen_by: SeenBy::OneCommand,
                ..ShellContext::default()
            };
        }
        _ => {}
    }
    around
}
