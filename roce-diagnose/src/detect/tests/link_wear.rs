use super::*;

pub fn cases() -> Vec<Case> {
    let correcting = |bits| nic([(FecCorrectedBits, bits), (SpeedMbps, 400_000)]);
    vec![
        fires("one bit in 90,000", correcting(4_400_000), Warn, PORT).saying("1.1e-5"),
        silent("one in 110,000", correcting(3_600_000)),
        silent("its speed is unknown", nic([(FecCorrectedBits, 4_400_000)])),
        silent("its whole life", correcting(1 << 50).in_its_life()),
    ]
}
