//! A script that cannot run as it was saved, whatever its commands are.

use roce_formats::input;

/// Lines of a script start with these, and those of a file of variables or of a pasted session do not.
const COMMANDS: [&str; 5] = ["mlnx_qos", "cma_roce_tos", "dcb", "echo", "sudo"];
const MARK: char = '\u{feff}';

/// A file's text, with the byte order mark and line ends that [`input::decode`] would take away.
pub fn verbatim(bytes: &[u8]) -> String {
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, ..] => {
            // Without a byte order mark, the ASCII in UTF-16 comes out with NULs in between.
            format!("{MARK}{}", input::decode(bytes).replace('\0', ""))
        }
        _ => String::from_utf8_lossy(bytes).into(),
    }
}

/// Why it cannot run. `text` is verbatim, and is a script if it, its commands or its `name` say so.
///
/// The kernel takes `#!` only as a file's first two bytes, and ends that line at LF alone (Linux,
/// fs/binfmt_script.c). To a shell, a CR is a part of the word before it.
pub fn flaw(text: &str, name: &str) -> Option<String> {
    let unmarked = text.trim_start_matches(MARK);
    let interpreter = unmarked.split('\n').next().filter(|line| line.starts_with("#!"));
    let is_command = |line: &str| {
        let program = line.split(' ').next().and_then(|path| path.rsplit('/').next());
        program.is_some_and(|program| COMMANDS.contains(&program)) && !line.contains("=/")
    };
    let has_commands = || super::is_relevant(text) && unmarked.lines().any(is_command);
    let is_shell =
        interpreter.map_or_else(|| name.ends_with(".sh") || has_commands(), is_for_a_shell);
    if text.starts_with(MARK) && (is_shell || interpreter.is_some()) {
        return Some("it starts with a byte order mark, or is UTF-16".into());
    }
    if interpreter.is_some_and(|line| line.contains('\r')) {
        return Some("its `#!` line ends in a carriage return (CRLF)".into());
    }
    if !is_shell {
        return None;
    }
    let is_spoilt = |line: &str| {
        line.ends_with('\r') && !line.contains(" #") && !line.trim_start().starts_with('#')
    };
    let at = text.split('\n').position(is_spoilt)?;
    Some(format!("line {} ends in a carriage return (CRLF)", at + 1))
}

/// Of a `#!` line.
pub fn is_for_a_shell(line: &str) -> bool {
    line.split(['/', ' ']).any(|word| word.ends_with("sh"))
}
