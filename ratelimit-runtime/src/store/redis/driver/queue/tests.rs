use super::*;
use crate::model::operation::Action;
use crate::store::redis::job::numbered;

fn order(queue: &mut Queue) -> Vec<u64> {
    std::iter::from_fn(|| Some(queue.pop()?.number)).collect()
}

fn queue_of(jobs: &[(Action, &[&'static str])]) -> Queue {
    let mut queue = Queue::default();
    for (number, (action, names)) in (0..).zip(jobs) {
        assert!(queue.push(numbered(number, *action, names), 100).is_empty());
    }
    queue
}

const TAKE: Action = Action::Take;
const OWE: Action = Action::Owe;

#[test]
fn limits_take_turns_and_each_keeps_its_order() {
    let (a, b): (&[_], &[_]) = (&["a"], &["b"]);
    let mut queue = queue_of(&[(TAKE, a), (TAKE, a), (TAKE, a), (TAKE, b), (TAKE, b)]);
    assert_eq!(order(&mut queue), [0, 3, 1, 4, 2]);
}

#[test]
fn debts_go_before_the_calls_of_their_limit_and_hold_up_no_other() {
    let debt = (OWE, &["a"][..]);
    let (stack, other) = ((TAKE, &["b", "a"][..]), (TAKE, &["c"][..]));
    let mut queue = queue_of(&[debt, debt, debt, debt, debt, stack, other]);
    assert_eq!(order(&mut queue), [0, 1, 2, 6, 3, 4, 5]);
}

#[test]
fn a_full_queue_takes_room_from_the_flood() {
    let mut queue = Queue::default();
    let mut push =
        |number, name| Some(queue.push(numbered(number, TAKE, &[name]), 4).pop()?.number);
    let refused = [0, 1, 2, 3, 4].map(|number| push(number, "flood"));
    assert_eq!(refused, [None, None, None, None, Some(4)]);
    let refused = [5, 6, 7].map(|number| push(number, "other"));
    assert_eq!(refused, [Some(3), Some(2), Some(7)]);
    assert_eq!(queue.len(), 4);
}

#[test]
fn a_group_takes_a_place_for_each_of_its_calls() {
    let mut queue = Queue::default();
    let mut push = |number, name, size| {
        let mut job = numbered(number, TAKE, &[name]);
        job.size = size;
        Vec::from_iter(queue.push(job, 10).iter().map(|job| job.number))
    };
    (0..7).for_each(|number| assert!(push(number, "flood", 1).is_empty()));
    assert_eq!(push(7, "flood", 4), [7]);
    assert!(push(8, "flood", 2).is_empty());
    assert_eq!(push(9, "other", 4), [8, 6]);
    assert_eq!(queue.len(), 10);
}

#[test]
fn jobs_that_were_turned_away_keep_their_order() {
    let mut queue = queue_of(&[(TAKE, &["a"][..]); 5]);
    let sent: Vec<_> = (0..4).filter_map(|_| queue.pop()).collect();
    sent.into_iter().for_each(|job| queue.put_back(job));
    assert_eq!(order(&mut queue), [0, 1, 2, 3, 4]);
}
