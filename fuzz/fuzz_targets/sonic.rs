#![no_main]

use roce_model::listing::Listing;
use rocemark::audit::config::sonic::Sonic;
use rocemark::audit::switch;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(sonic) = Sonic::parse(text) {
        let _ = switch::check(&sonic, &sonic.ports(), &Default::default(), Listing::Whole);
    }
});
