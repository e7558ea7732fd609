//! Keeps addresses and the host's name out of a report that is meant to be pasted.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};
use roce_model::host::{Port, Snapshot};

const HIDDEN: &str = "[hidden]";
/// Those of an IPv6 subnet.
const LEAST_GROUPS: usize = 4;

/// A MAC address or a GUID, with any separators or none. udev can name a device after either
/// (rdma-core 44, kernel-boot/rdma_rename.c, `by_guid`).
static HARDWARE_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?i)[0-9a-f]{12,}|[0-9a-f]{2}([:-][0-9a-f]{2}){5,}|[0-9a-f]{4}([:.][0-9a-f]{4}){2,}",
    )
    .expect("the pattern is valid")
});
static MAYBE_IP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*(\.[0-9]+)*|[0-9]+(\.[0-9]+){2,}")
        .expect("the pattern is valid")
});

/// `text` without any address, and without the name `host`.
pub fn scrub(text: &str, host: Option<&str>) -> String {
    let text = MAYBE_IP.replace_all(text, |found: &Captures<'_>| {
        // An error quotes an address because it is mistyped, so it need not parse. "file:12:3:" is none.
        let groups = found[0].split(':').filter(|group| !group.is_empty()).count();
        let is_address = found[0].contains("::") && groups > 0
            || groups >= LEAST_GROUPS
            || found[0].contains('.');
        if is_address { HIDDEN.into() } else { found[0].to_owned() }
    });
    let text = HARDWARE_ADDRESS.replace_all(&text, HIDDEN);
    let Some(host) = host.filter(|host| !host.is_empty()) else { return text.into() };
    let short = host.split('.').next().unwrap_or(host);
    let (host, short) = (regex::escape(host), regex::escape(short));
    let name = RegexBuilder::new(&format!("(^|[^a-z0-9])(?:{host}|{short})($|[^a-z0-9])"))
        .case_insensitive(true)
        .build();
    name.map_or(HIDDEN.into(), |name| {
        let hide =
            |text: &str| name.replace_all(text, format!("${{1}}{HIDDEN}${{2}}")).into_owned();
        // A match takes the character after it, and so misses a name that follows at once.
        hide(&hide(&text))
    })
}

/// The port's name, or its position if that name gives something away.
pub fn port_name(host: &Snapshot, port: &Port) -> String {
    let name = port.name();
    if scrub(&name, host.host.as_deref()) == name {
        return name;
    }
    let position = host.ports.iter().take_while(|other| other.name() != name).count();
    format!("port-{}", position + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_the_host_are_hidden_and_nothing_else() {
        let scrubbed = |text| scrub(text, Some("gpu17.example.org"));
        for (text, left) in [
            ("dst = \"10.8.0.0/33\"", "dst = \"[hidden]/33\""),
            ("dst = \"10.8.0/24\"", "dst = \"[hidden]/24\""),
            ("to fd00::2: no route", "to [hidden] no route"),
            ("gid ::ffff:10.0.0.1", "gid [hidden]"),
            ("fe80:0000:0000:0000:0a00:27ff:fe4e:66a1", "[hidden]"),
            ("by 08:00:27:4E:66:a1.", "by [hidden]."),
            ("guid 0a00:27ff:fe4e:66a1", "guid [hidden]"),
            ("rocex0a0027fffe4e66a1/1", "rocex[hidden]/1"),
            ("/etc/GPU17.toml on gpu17.example.org", "/etc/[hidden].toml on [hidden]"),
            ("gpu17_rail0/1", "[hidden]_rail0/1"),
            ("/nodes/gpu17/gpu17/gpu17.toml", "/nodes/[hidden]/[hidden]/[hidden].toml"),
            ("dst:fd00:8::2", "dst[hidden]"),
            ("\"fd00:8::2::/64\"", "\"[hidden]/64\""),
            ("2001:db8:7:1/64", "[hidden]/64"),
        ] {
            assert_eq!(scrubbed(text), left);
        }
        for text in ["mlx5_17/1", "rocep152s0f1/1", "gpu170", "policy.toml:12:3: bad (os error 13)"]
        {
            assert_eq!(scrubbed(text), text);
        }
    }
}
