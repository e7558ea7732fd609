#![no_main]

use rocemark::agent::nri::ttrpc::{Connection, Received};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut connection = Connection::new(bytes);
    let mut payload_bytes = 0;
    while let Ok(received) = connection.receive() {
        payload_bytes += match received {
            Received::Call { request, .. } => request.payload.len(),
            Received::Answer(response) => response.payload.len(),
        };
    }
    assert!(payload_bytes <= bytes.len());
});
