use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("it went away", Gap::PortVanished(port()), Warn, PORT),
        silent("there never was one", Gap::NoPorts),
        silent("the history lacks it", Gap::PortNotRecorded { port: port(), seconds: 5.0 }),
    ]
}
