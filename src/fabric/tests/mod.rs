//! What ibsim gets wrong, tested packet by packet against a model of stricter hardware.

mod agents;
mod changes;
mod decoder;
mod model;
mod production;
mod transport;

use super::port::{self, Operations, PortCommand};
use super::{Client, Target, sweep};
use crate::model::report::Document;

/// Runs the `port` command. `words` are its operations, and perhaps `--force`.
fn port(client: &mut Client, lid: u16, number: u8, words: &str) -> Document<port::Body> {
    let typed: Vec<_> = words
        .split_whitespace()
        .filter(|word| *word != "--force")
        .map(String::from)
        .collect();
    let operations = Operations::parse(&typed).unwrap();
    let wait = operations
        .starts_training()
        .then_some(std::time::Duration::from_millis(200));
    let force = words.contains("--force");
    let job = PortCommand {
        target: Target::Lid(lid),
        number,
        operations,
        dry_run: false,
        force,
        show_keys: false,
        wait,
    };
    let mut document = Document::new(port::Body::default());
    document.error = port::run(client, &job, &mut document).err();
    document
}

fn sweep(client: &mut Client) -> Document<sweep::Body> {
    let mut document = Document::new(sweep::Body::default());
    document.error = sweep::run(client, None, &mut document).err();
    document
}

#[track_caller]
fn codes<Body>(document: &Document<Body>) -> Vec<&str> {
    assert_eq!(document.error, None);
    document
        .findings
        .iter()
        .map(|finding| finding.code.as_str())
        .collect()
}

#[track_caller]
fn assert_fails<Body>(document: &Document<Body>, cause: &str) {
    let message = &document.error.as_ref().expect("it should fail").message;
    assert!(message.contains(cause), "{message}");
}
