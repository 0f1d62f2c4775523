//! Each reason that an account gives, from a case that has it.

use lf_scheduler::{Account, Miss, StoreMiss, Token, media_token};

use crate::base::{Base, Disk, Job};
use crate::machine::{Machine, Memory};
use crate::tokens;

fn ask(base: &mut Base, prompt: &[Token]) -> Account {
    base.ask(Job::new(prompt.to_vec(), 1)).account
}

fn edited(length: usize) -> Vec<Token> {
    [tokens(1, length), tokens(2, 700)].concat()
}

#[test]
fn a_prompt_that_goes_on_has_no_miss_and_one_that_forks_says_where() {
    let mut base = Base::new(Machine::new(Memory::Plain), Disk::new());
    assert_eq!(ask(&mut base, &tokens(1, 600)), Account::default());
    assert_eq!(ask(&mut base, &tokens(1, 700)), Account { from_slot: 600, known: 600, ..Account::default() });
    let fork = ask(&mut base, &edited(300));
    assert_eq!((fork.reused(), fork.known, fork.diverged, fork.miss), (300, 300, true, None));
}

#[test]
fn known_tokens_that_are_read_again_have_a_reason() {
    let reason = |account: Account| (account.reused(), account.known, account.miss);
    let mut base = Base::new(Machine::new(Memory::Recurrent), Disk::new());
    ask(&mut base, &tokens(1, 400));
    assert_eq!(reason(ask(&mut base, &edited(300))), (0, 300, Some(Miss::NoCheckpoint)));

    let mut base = Base::new(Machine { slots: 1, ram: 500, ..Machine::new(Memory::Plain) }, Disk::new());
    for seed in 1..=4 {
        ask(&mut base, &tokens(seed, 400));
    }
    assert_eq!(reason(base.ask(Job { owner: 1, ..Job::new(tokens(1, 500), 1) }).account), (0, 0, None));
    assert_eq!(reason(ask(&mut base, &tokens(1, 500))), (0, 400, Some(Miss::Evicted)));
    let uncached = base.ask(Job { uses_cache: false, ..Job::new(tokens(1, 600), 1) }).account;
    assert_eq!(reason(uncached), (0, 500, Some(Miss::Unwanted)));
}

#[test]
fn a_miss_of_the_store_has_a_reason() {
    let reason = |account: Account| (account.stored, account.store_miss);
    let machine = Machine { has_store: true, ..Machine::new(Memory::Recurrent) };
    let mut base = Base::new(machine.clone(), Disk::new());
    assert_eq!([100, 500].map(|length| ask(&mut base, &tokens(1, length)).store_miss), [None, Some(StoreMiss::Absent)]);
    let disk = base.stop();
    let restarted = || Base::new(machine.clone(), disk.clone());
    assert_eq!(reason(ask(&mut restarted(), &tokens(1, 900))), (0, None));
    assert_eq!(reason(ask(&mut restarted(), &edited(90))), (90, Some(StoreMiss::Unused)));
    let with_image = [&[media_token(7, true)][..], &tokens(1, 500)].concat();
    assert_eq!(reason(ask(&mut restarted(), &with_image)), (0, Some(StoreMiss::Media)));

    let mut base = restarted();
    base.empty_store();
    assert_eq!(reason(ask(&mut base, &tokens(1, 900))), (0, Some(StoreMiss::Evicted)));
}
