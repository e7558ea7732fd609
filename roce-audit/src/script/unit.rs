//! The commands in a systemd unit or in udev's rules, as a script with the same line numbers.

/// Any other text is returned as it is.
pub fn commands(text: &str) -> String {
    let is_unit = text.lines().any(|line| line.trim() == "[Service]");
    if !is_unit && !text.contains("RUN+=") {
        return text.into();
    }
    let joined = text.replace("\\\n", " ");
    let lines = joined.lines().map(|line| if is_unit { of_unit(line) } else { of_rule(line) });
    lines.map(|command| command.unwrap_or_default() + "\n").collect()
}

/// systemd.service(5), "Command lines".
fn of_unit(line: &str) -> Option<String> {
    let (key, value) = line.split_once('=')?;
    let value = value.trim().replace("$$", "$").replace("%%", "%");
    match key.trim() {
        "Environment" => {
            let assign = |word: &String| {
                let (name, value) = word.split_once('=')?;
                Some(format!("{name}={};", shlex::try_quote(value).ok()?))
            };
            Some(shlex::split(&value)?.iter().filter_map(assign).collect())
        }
        "ExecStart" | "ExecStartPre" | "ExecStartPost" => {
            let command = value.trim_start_matches(['-', '@', '+', '!', ':']);
            let may_fail = value[..value.len() - command.len()].contains('-');
            Some(format!("{command}{}", if may_fail { " || true" } else { "" }))
        }
        _ => None,
    }
}

fn of_rule(line: &str) -> Option<String> {
    let (before, command) = line.split_once("RUN+=\"")?;
    let command = command.rsplit_once('"')?.0.replace("$$", "$");
    (!before.trim_start().starts_with('#')).then_some(command)
}
