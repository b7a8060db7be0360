//! The examples in `--help`.

/// The number of examples in the top-level help. A subcommand's help shows all of its examples.
const TOP_LEVEL_EXAMPLE_COUNT: usize = 4;

#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("demo", "Run the demo, without an API key"),
    ("run -- python agent.py", "Record an agent, and print its cost per tool"),
    ("costs --by tool --since 7d", "Show each tool's cost over 7 days"),
    ("replay last-failed -- python agent.py", "Replay the last failed run, without calling the provider"),
    ("run --app shop --tag customer=acme -- npm start", "Label the runs"),
    ("costs --by tag:customer --csv", "Each customer's cost, for a spreadsheet"),
    ("replay refund.cassette --run-tools all -- pytest", "Test against a saved run"),
    ("serve", "Record into the embedded ClickHouse"),
    ("serve --upstream ollama=http://127.0.0.1:11434", "Forward /ollama/… too"),
    ("serve --clickhouse http://db:8123 --no-dashboard", "Record into a shared ClickHouse server"),
    ("runs --since 1h --outcome failed", "List the failed runs of the last hour"),
    ("show last-failed", "Show the steps of the last failed run"),
    ("diff last-failed last", "Find the first divergence between two runs"),
    ("findings --since 7d", "Rank the findings of the last 7 days"),
    ("export last -o refund.cassette", "Save a run"),
    ("import refund.cassette", "Import a run from another machine"),
    ("sql 'SELECT tool, count() FROM tool_calls GROUP BY tool'", "Count each tool's calls"),
    ("delete --tag customer=acme", "Permanently delete all of a customer's runs"),
    ("adopt --from http://old:8123 --clickhouse http://new:8123", "Reassign the spool to a new server URL"),
    ("completions bash", "Print completions for bash, zsh, fish, elvish or powershell"),
];

pub fn add_examples(cli: clap::Command) -> clap::Command {
    cli.after_help(format_examples(&EXAMPLES[..TOP_LEVEL_EXAMPLE_COUNT])).mut_subcommands(
        |command| {
            let is_for_command =
                |(line, _): &(&str, _)| line.split(' ').next() == Some(command.get_name());
            let command_examples: Vec<_> =
                EXAMPLES.iter().copied().filter(is_for_command).collect();
            if command_examples.is_empty() {
                command
            } else {
                command.after_help(format_examples(&command_examples))
            }
        },
    )
}

fn format_examples(examples: &[(&str, &str)]) -> String {
    let entries =
        examples.iter().map(|(line, purpose)| format!("\n  # {purpose}\n  blackreel {line}\n"));
    format!("Examples:{}", entries.collect::<String>())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    #[test]
    fn every_example_is_a_valid_command() {
        for (line, _) in EXAMPLES {
            let (words, quoted) = line.split_once(" '").unzip();
            let arguments = ["blackreel"].into_iter().chain(words.unwrap_or(line).split(' '));
            if let Err(error) =
                add_examples(Cli::command()).try_get_matches_from(arguments.chain(quoted))
            {
                panic!("example `{line}` does not parse: {error}");
            }
        }
    }
}
