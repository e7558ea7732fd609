//! The history's file, as SQLite's own shell sees it.

use roce_formats::history::DEFAULT_BYTES;

use crate::fixtures::agent_history::*;
use crate::support::history::Recording;
use crate::support::*;

#[test]
fn the_manuals_query_works_in_sqlites_own_shell() {
    need!("sqlite3");
    let dir = Dir::new();
    let page = std::fs::read_to_string(project("docs/reference/history.md")).unwrap();
    let query = page.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let shown =
        Ran::of(tool("sqlite3 -readonly").args([&night(&dir), query]).env("TZ", "UTC")).ok().out;
    assert!(shown.starts_with("2026-12-01 00:01:40|mlx5_1/1|600000"), "{shown}");
    let columns = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c";
    for name in Ran::of(tool("sqlite3").args([&dir.path("history.db"), columns]))
        .ok()
        .out
        .split(['|', '\n'])
    {
        assert!(name.is_empty() || page.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    need!("sqlite3");
    let dir = Dir::new();
    let file = night(&dir);
    let read = |file: &str| rocemark(&format!("nic --history {file}"));
    let whole = std::fs::read(&file).unwrap();
    read(&dir.path("none.db")).refused(&["none.db", "run --history"]);
    read(&dir.write("text", "time,node\n".repeat(500))).refused(&["text", "no history"]);
    read(&dir.write("empty", "")).refused(&["empty", "not a history"]);
    read(&dir.write("cut", &whole[..whole.len() / 2])).refused(&["cut", ".recover"]);
    assert!(read(&dir.write("copy", &whole)).ok().out.contains("congestion"));
    sh(&format!("sqlite3 {file} 'PRAGMA user_version = 2'"));
    read(&file).refused(&["format 2", "upgrade"]);
    rocemark(&format!("nic --history {} --since 1h --until 2h", dir.path("copy")))
        .refused(&["--until"]);
}

#[test]
fn the_first_format_still_opens() {
    need!("zstd");
    let dir = Dir::new();
    let file = dir.path("history.db");
    sh(&format!("zstd -qd {} -o {file}", project("tests/formats/history-1.db.zst").display()));
    let check = || {
        let ports = Records::of(&format!("nic --history {file}"));
        assert_has(ports.one(json!({"type": "port"})), json!({"cnp_handled": 5000}));
        ports.one(json!({"type": "episode", "id": "congestion", "subject": "mlx5_0/1"}));
        ports.one(json!({"type": "setting", "setting": "state", "to": "DOWN"}));
        let queue_pairs = Records::of(&format!("qps --history {file}"));
        assert_has(queue_pairs.one(json!({"qp": 16})), json!({"pid": 41, "dscp": 26}));
        queue_pairs.one(json!({"type": "troubled_flow", "dest_qp": 17}));
    };
    check();
    Recording::new(&file, DEFAULT_BYTES, 1).close();
    check();
}
