//! Loading and validation of `blackreel.toml`.

use std::fs;

use crate::support::agent::generate_shop_reply;
use crate::support::{ExpectJson, MockProvider, TestAgent, TestEnvironment, TestSidecar};

#[test]
fn file_with_bom_and_crlf_loads_and_variable_or_flag_overrides_it() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    let text = "\u{feff}# Ours\r\ntoken = \"of-the-file\"  \r\n\r\n[prices.tools]\r\nsearch = 1";
    fs::write(env.resolve_path("blackreel.toml"), text).unwrap();
    let get_token = |serve| TestSidecar::start(serve).token;
    let with_variable = || env.build_command(&["serve"]).env("BLACKREEL_TOKEN", "of-the-variable");

    assert_eq!(get_token(env.build_command(&["serve"])), "of-the-file");
    assert_eq!(get_token(with_variable()), "of-the-variable");
    assert_eq!(get_token(with_variable().args(["--token", "of-the-flag"])), "of-the-flag");
}

#[test]
fn unknown_key_or_invalid_value_error_reports_line_number() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    for (entries, cause) in [
        ("\nkeep_body_days = 7", "unknown field `keep_body_days`"),
        ("\nkeep_bodies_days = 0", "nonzero"),
        ("\nkeep_bodies_days = '7d'", "\"7d\""),
        ("\nlisten = '7411'", "address"),
        ("\nnumbers_only = yes", "quoted"),
        ("\nclickhouse = 'localhost:8123'", "expected a ClickHouse URL"),
        ("\nsecret_pattern = ['a+', '(b']", "unclosed group"),
        ("token = 'a'\ntoken = 'b'", "duplicate"),
        ("[upstreams.local]\nurll = 'http://127.0.0.1:1'", "unknown field `urll`"),
        ("[upstreams.local]\nurl = '127.0.0.1:1'", "http://"),
        ("\n[upstreams.run]\nurl = 'http://127.0.0.1:1'", "cannot name an upstream"),
        ("[prices.tools]\nsearch = -1", "between 0 and"),
        ("\n[price]", "unknown field `price`"),
    ] {
        let text = format!("\u{feff}# Ours\n{entries}\n").replace('\n', "\r\n");
        fs::write(env.resolve_path("blackreel.toml"), text).unwrap();
        let error = env.build_command(&["runs"]).expect_failure();
        assert!(error.contains("blackreel.toml, line 3: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn malformed_price_table_error_reports_line_number() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    fs::write(env.resolve_path("blackreel.toml"), "prices.table = 'prices.json'").unwrap();
    fs::write(env.resolve_path("prices.json"), "\u{feff}[\r\n{},\r\n]").unwrap();
    let error = env.build_command(&["runs"]).expect_failure();
    assert!(error.contains("prices.json: ") && error.contains("at line 3"), "{error}");
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = include_str!("../../docs/settings.md");
    let help = TestEnvironment::without_data_directory(&MockProvider::start_unscripted())
        .build_command(&["--help"])
        .expect_success()
        .stdout;
    let (_, settings) = help.split_once("Settings:").unwrap();
    let flags = settings.lines().filter_map(|line| line.trim().split([' ', '[']).next());
    let flags: Vec<&str> = flags.filter(|word| word.starts_with("--")).collect();
    assert!(flags.len() > 10, "{help}");
    for flag in flags {
        assert!(manual.contains(&format!("`{flag}")), "docs/settings.md lacks {flag}");
    }
}

#[test]
fn project_settings_merge_with_user_settings_and_retain_secret_patterns() {
    let provider = MockProvider::start(generate_shop_reply);
    let env = TestEnvironment::without_data_directory(&provider);
    let config_directory = env.resolve_path("config/blackreel");
    fs::create_dir_all(&config_directory).unwrap();
    let user_settings = "secret_pattern = ['A-17']\n[prices.tools]\nrefund = 1\ntrack_parcel = 1";
    fs::write(config_directory.join("blackreel.toml"), user_settings).unwrap();
    let project_settings = "secret_pattern = ['B-99']\n[prices.tools]\ntrack_parcel = 2";
    fs::write(env.resolve_path("blackreel.toml"), project_settings).unwrap();
    let run = env.build_run_command(&TestAgent::from_script("chat_agent.py"));
    run.env("XDG_CONFIG_HOME", env.resolve_path("config")).expect_success();

    let cassette = env.build_command(&["export", "last"]).expect_success().stdout;
    assert!(cassette.contains("x-99") && !cassette.contains("A-17") && !cassette.contains("B-99"));
    let costs = env.run_json_command(&["costs"]);
    let fees = |tool| {
        costs.expect_array().iter().find(|row| row["key"] == tool).unwrap()["usd"]["fees"].as_f64()
    };
    assert_eq!([fees("refund"), fees("track_parcel")], [Some(1.0), Some(2.0)]);
}

#[test]
fn project_retention_requires_dedicated_store() {
    let env = TestEnvironment::without_data_directory(&MockProvider::start_unscripted());
    let runs = || env.build_command(&["runs"]).without_env("BLACKREEL_DATA_DIR");
    fs::write(env.resolve_path("blackreel.toml"), "keep_bodies_days = 1").unwrap();
    assert!(runs().expect_failure().contains("other projects' runs"));
    fs::write(env.resolve_path("blackreel.toml"), "keep_bodies_days = 1\ndata_dir = 'data'")
        .unwrap();
    runs().expect_success();
}
