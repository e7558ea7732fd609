//! A rocemark command in a fix is data, so that it is printed with the user's own options.

use regex::Regex;

use crate::support::*;

/// Where findings and causes are made.
const FOLDERS: [&str; 2] = ["roce-diagnose/src", "roce-audit/src"];
/// These are in no fix, but in a file that `render` writes, or in a finding's message or cause.
const NOT_FIXES: [&str; 5] = [
    "faster than rocemark read them",
    "Written by `rocemark render`",
    "libfabric has no variable",
    "scripts are read, not run",
    "may not know their class",
];

#[test]
fn no_advice_in_words_holds_a_rocemark_command() {
    let help = rocemark("--help").ok().out;
    let listed = Regex::new(r"(?m)^  ([a-z]+)  ").unwrap();
    let commands: Vec<&str> = listed.captures_iter(&help).map(|c| c.extract::<1>().1[0]).collect();
    assert!(commands.contains(&"apply") && commands.contains(&"check"), "{commands:?}");
    let command = Regex::new(&format!(r"rocemark (\\\s+)?({})\b", commands.join("|"))).unwrap();

    let is_searched = |path: &std::path::PathBuf| {
        FOLDERS.iter().any(|folder| path.starts_with(project(folder)))
            || path.to_string_lossy().ends_with("_findings.rs")
    };
    let trees = FOLDERS.into_iter().chain(["roce-user/src"]);
    let files = trees.flat_map(|tree| walkdir::WalkDir::new(project(tree)));
    let files = files.map(|file| file.unwrap().into_path()).filter(|path| path.is_file());
    let mut searched = 0;
    for path in files.filter(is_searched) {
        let source = std::fs::read_to_string(&path).unwrap();
        let source = source.split("#[cfg(test)]").next().unwrap();
        let is_code = |line: &&str| {
            !line.trim_start().starts_with("//") && !NOT_FIXES.iter().any(|it| line.contains(it))
        };
        let code = source.lines().filter(is_code).collect::<Vec<_>>().join("\n");
        let found = command.find(&code).map(|found| found.as_str());
        assert_eq!(found, None, "{}: write it as fix![.., Rocemark::..]", path.display());
        searched += 1;
    }
    assert!(searched > 100);
}

#[test]
fn commands_on_a_page_repeat_the_policy() {
    let dir = Dir::new();
    let (file, page) = (capture("fi_pingpong"), dir.path("page"));
    for command in ["read", "why"] {
        rocemark(&format!("{command} {file} --policy /dev/null --html {page}")).ok();
        assert!(dir.read("page").contains("--policy &#x2f;dev&#x2f;null"), "{command}");
    }
}
