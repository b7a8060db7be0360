//! Fuzzes route and label parsing. The first input line is the request target, and the second is
//! the tags header.

#![no_main]

use blackreel_proxy::Route;
use blackreel_schemas::recording::ExchangeLabels;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (target, tags) = input.split_once('\n').unwrap_or((input, ""));
    let Ok(request) = http::Request::post(target).header("x-blackreel-tags", tags).body(()) else {
        return;
    };
    if let Ok(route) = Route::extract("", &mut request.into_parts().0, &ExchangeLabels::default()) {
        assert!(route.target.is_empty() || route.target.starts_with(['/', '?']));
        assert!(route.path().split('/').all(|segment| segment != ".."));
    }
    blackreel_protocol::dialect::detect_dialect("POST", target);
});
