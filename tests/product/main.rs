//! The tool and the server that it builds, used as a user would. One binary, so that the tests share their builds.

mod architectures;
mod bases;
mod commands;
mod deploying;
mod faults;
mod forks;
mod gpus;
mod guard;
mod hybrid;
mod launching;
mod measuring;
mod models;
mod same_answer;
mod serving;
mod speculation;
mod summary;
mod support;
mod switches;
mod workers;
