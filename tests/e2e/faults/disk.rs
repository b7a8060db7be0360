//! The spool is full or corrupt.

use std::fs;

use rustix::process::Signal;

use super::relay::FaultRelay;
use super::*;

/// Waits until `/api/totals` reports `count` dropped exchanges, and asserts that `costs` reports
/// the same count.
#[track_caller]
fn assert_drops_reported(env: &TestEnvironment, sidecar: &TestSidecar, count: usize) {
    wait_until(&format!("{count} dropped exchanges to be reported"), || {
        (sidecar.get_json("/api/totals")["dropped_exchanges"] == count).then_some(())
    });
    let costs = env.build_command(&["costs"]).expect_success().stdout;
    assert!(costs.contains(&format!("dropped: {count} ")), "{costs}");
}

fn wait_until_dropped(sidecar: &TestSidecar, count: usize) {
    wait_until(&format!("{count} exchanges to be dropped"), || {
        (sidecar.get_json("/api/status")["dropped"] == count).then_some(())
    });
}

#[test]
fn full_spool_drops_new_exchanges_and_drop_count_survives_restart() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let relay = FaultRelay::start_closed(&env);
    let mut sidecar =
        TestSidecar::start(relay.configure_command(env.build_command(&["serve", "--spool-mib=1"])));
    let send_long_prompt =
        |number| send_prompt(&sidecar, &format!("{number}{}", "word ".repeat(80_000)));
    let expected_ids: Vec<String> = (0..3).map(send_long_prompt).collect();
    send_prompts(&sidecar, 4);
    wait_until_dropped(&sidecar, 4);
    assert!(sidecar.process.read_stderr().contains("the spool was full"));
    sidecar.process.stop(Signal::TERM);
    env.reassign_spool_to_embedded();

    let sidecar = env.start_sidecar();
    assert_drops_reported(&env, &sidecar, 4);
    assert_stored_once(&env, &expected_ids);
}

#[test]
fn partial_write_drops_only_its_exchange_and_is_reported_immediately() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let relay = FaultRelay::start(&env);
    // A file size limit fails a write as a full disk does, and requires no privileges.
    let mut limited_serve = build_serve_with_setup(&env, "trap '' XFSZ; ulimit -f 200");
    // Writes to the log fail too.
    limited_serve.inner.stderr(std::io::pipe().unwrap().1);
    let sidecar = TestSidecar::start(relay.configure_command(limited_serve));
    let mut expected_ids = send_prompts(&sidecar, 1);
    sidecar.wait_until_stored(1);
    send_prompt(&sidecar, &"word ".repeat(80_000));
    wait_until_dropped(&sidecar, 1);
    assert_drops_reported(&env, &sidecar, 1);

    expected_ids.extend(send_prompts(&sidecar, 2));
    wait_until("3 exchanges to be stored", || {
        (sidecar.get_json("/api/status")["stored"] == 3).then_some(())
    });
    assert_eq!(sidecar.get_json("/api/status")["dropped"], 1);
    assert_stored_once(&env, &expected_ids);
}

/// Creates one segment with an exchange for each of `prompts`, and no journal. Returns its path
/// and the exchange ids.
fn create_segment<const N: usize>(
    env: &TestEnvironment,
    prompts: [&str; N],
) -> (PathBuf, [String; N]) {
    let relay = FaultRelay::start_closed(env);
    let mut sidecar = relay.start_sidecar(env);
    let exchanges = prompts.map(|text| send_prompt(&sidecar, text));
    sidecar.process.stop(Signal::TERM);
    env.reassign_spool_to_embedded();
    // The number of segments depends on timing, so concatenate all segment files into one.
    let files = list_segments(env);
    let bytes: Vec<u8> = files.iter().flat_map(|file| fs::read(file).unwrap()).collect();
    let directory = files[0].parent().unwrap();
    fs::remove_dir_all(directory).unwrap();
    fs::create_dir(directory).unwrap();
    fs::write(&files[0], bytes).unwrap();
    (files[0].clone(), exchanges)
}

#[test]
fn corrupt_and_truncated_records_are_dropped_without_affecting_others() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let (segment, [first, _, third, _]) =
        create_segment(&env, ["First", "Spoilt", "Third", "Torn"]);
    let mut bytes = fs::read(&segment).unwrap();
    let offset = bytes.windows(6).position(|window| window == b"Spoilt").unwrap();
    bytes[offset] ^= 1;
    bytes.truncate(bytes.len() - 10);
    fs::write(segment, bytes).unwrap();

    let sidecar = env.start_sidecar();
    assert_drops_reported(&env, &sidecar, 2);
    assert_stored_once(&env, &[first, third]);
}

#[test]
fn unreadable_segment_is_quarantined_and_can_be_restored() {
    let provider = start_provider();
    let env = TestEnvironment::without_data_directory(&provider);
    let (segment, exchanges) = create_segment(&env, ["Hello"]);
    // A dangling symlink is unreadable even for root.
    let (content, target) = (env.resolve_path("content"), env.resolve_path("target"));
    fs::rename(&segment, &content).unwrap();
    std::os::unix::fs::symlink(&target, &segment).unwrap();

    let sidecar = env.start_sidecar();
    assert_drops_reported(&env, &sidecar, 1);
    wait_until_drained(&env);
    drop(sidecar);
    fs::rename(content, target).unwrap();
    let restore_script = r#"cd "$BLACKREEL_DATA_DIR/spool" && mv aside/* ."#;
    env.build_program_command("sh").args(["-c", restore_script]).expect_success();
    env.build_command(&["run", "--", "true"]).expect_success();
    assert_stored_once(&env, &exchanges);
}
