//! The `.env` file parser, including variable references.

#![no_main]

#[allow(dead_code)]
#[path = "../../src/launch/app_environment.rs"]
mod app_environment;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(".env"), file).unwrap();
    let environment =
        app_environment::AppEnvironment::read([("B".into(), "set".into())], directory.path());
    environment.get("A");
    assert_eq!(environment.get("B").as_deref(), Some("set"));
});
