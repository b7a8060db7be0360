//! Formats durations for findings, the terminal and the dashboard.

pub fn format_millis(millis: f64) -> String {
    match millis {
        ..9.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        ..99_950.0 => format!("{:.1} s", millis / 1e3),
        ..6e6 => format!("{:.0} min", millis / 6e4),
        _ => format!("{:.1} h", millis / 3.6e6),
    }
}
