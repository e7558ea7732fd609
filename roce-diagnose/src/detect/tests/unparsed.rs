use super::*;

pub fn cases() -> Vec<Case> {
    let seen = |class, count| packets(SourceKind::Capture, class, count);
    vec![
        fires(
            "ACKs are cut short",
            Connection { hides_naks: true, ..HEALTHY },
            Unknown,
            "snap length",
        ),
        fires("headers are cut short", seen(Class::Cut, 1), Unknown, "snap length"),
        fires(
            "1% are malformed",
            [seen(Class::Malformed, 10), seen(Class::Roce, 990)],
            Unknown,
            "malformed",
        )
        .saying("10 packets"),
        silent("under 1% are malformed", [seen(Class::Malformed, 9), seen(Class::Roce, 991)]),
        fires("nested too deep", seen(Class::TooDeep, 1), Unknown, "nesting"),
        fires("a bad datagram", Totals { bad_datagrams: 1, ..Totals::default() }, Unknown, "sFlow"),
        fires(
            "a tunnel is not unwrapped",
            Totals { unread_tunnels: 1, ..Totals::default() },
            Unknown,
            "tunnel",
        ),
        silent("other protocols", seen(Class::Other, 100)),
    ]
}
