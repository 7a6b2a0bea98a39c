//! End-to-end tests. Each runs the real binary in a home folder of its own.

mod archives;
mod checkpoints;
mod command_line;
mod custom_ops;
mod devices;
mod errors;
mod examples;
mod failed_runs;
mod files;
mod language;
mod layers;
mod limits;
mod manual;
mod models;
mod ops;
mod pictures;
mod properties;
mod pty;
mod ranks;
mod release;
mod sandbox;
mod shell;
mod storage;
mod tables;
mod terminal;
mod tuner;
