#![no_main]

use rocemark::checks::{Listing, switch};
use rocemark::config::sonic::Sonic;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(sonic) = Sonic::parse(text) {
        let _ = switch::check(&sonic, &sonic.ports(), &Default::default(), Listing::Whole);
    }
});
