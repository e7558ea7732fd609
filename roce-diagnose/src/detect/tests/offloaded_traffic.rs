use super::*;

pub fn cases() -> Vec<Case> {
    let bpf = |covered: &[&str], rewrites| {
        let covered = covered.iter().map(ToString::to_string).collect();
        (Gap::HardwareBypass { covered, rewrites }, packets(SourceKind::Bpf, Class::Roce, 500))
    };
    let moved = |count| nic([(RxPackets, count)]);
    vec![
        fires("the NIC moved 1,000 more", (bpf(&[], false), moved(1500)), Warn, PORT)
            .saying("BPF saw 500"),
        silent("it moved 999 more", (bpf(&[], false), moved(1499))),
        fires("the verbs kprobe only records", (bpf(&[PORT], false), moved(1500)), Warn, PORT)
            .saying("only records"),
        fires(
            "the verbs kprobe sets their class",
            (bpf(&[PORT], true), moved(1500)),
            Unknown,
            PORT,
        ),
        fires("it does so on another port", (bpf(&["mlx5_1/1"], true), moved(1500)), Warn, PORT),
        silent("Soft-RoCE passes the hooks", (bpf(&[], false), moved(1500).soft_roce())),
        silent("no program is attached", moved(1500)),
    ]
}
