//! A limited thing that several people want. The next turn goes to whoever has least of it now, and
//! among those to whoever was served longest ago.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;

#[derive(Default)]
pub struct Turns {
    state: RefCell<State>,
    moved: Notify,
}

#[derive(Default)]
struct State {
    capacity: usize,
    clock: u64,
    held: BTreeMap<u64, String>,
    waiting: BTreeMap<u64, String>,
    last_served: BTreeMap<String, u64>,
}

/// A place in the queue, and then the turn itself, until it is dropped.
pub struct Turn(Rc<Turns>, u64);

impl Turns {
    pub fn set_capacity(&self, capacity: usize) {
        if std::mem::replace(&mut self.state.borrow_mut().capacity, capacity) < capacity {
            self.moved.notify_waiters();
        }
    }

    pub async fn wait(self: &Rc<Self>, who: &str) -> Turn {
        let turn = self.enter(who);
        while !self.is_next(turn.1) {
            self.moved.notified().await;
        }
        self.serve(turn)
    }

    /// For something that is already under way, room or no room.
    pub fn seize(self: &Rc<Self>, who: &str) -> Turn {
        self.serve(self.enter(who))
    }

    fn enter(self: &Rc<Self>, who: &str) -> Turn {
        let state = &mut *self.state.borrow_mut();
        state.clock += 1;
        state.waiting.insert(state.clock, who.into());
        Turn(self.clone(), state.clock)
    }

    fn is_next(&self, number: u64) -> bool {
        let state = self.state.borrow();
        let claim = |(_, who): &(_, &String)| {
            (state.held.values().filter(|holder| holder == who).count(), state.last_served.get(*who))
        };
        state.held.len() < state.capacity
            && state.waiting.iter().min_by_key(claim).is_some_and(|next| *next.0 == number)
    }

    fn serve(&self, turn: Turn) -> Turn {
        let state = &mut *self.state.borrow_mut();
        if let Some(who) = state.waiting.remove(&turn.1) {
            state.clock += 1;
            state.last_served.insert(who.clone(), state.clock);
            state.held.insert(turn.1, who);
        }
        self.moved.notify_waiters();
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.0.state.borrow_mut();
        state.waiting.remove(&self.1);
        state.held.remove(&self.1);
        self.0.moved.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_who_asks_for_much_does_not_keep_the_others_waiting() {
        let (turns, served) = (Rc::new(Turns::default()), RefCell::new(String::new()));
        let ask = async |who: char| {
            let _turn = turns.wait(&who.to_string()).await;
            served.borrow_mut().push(who);
            tokio::task::yield_now().await;
        };
        let all = futures_util::future::join_all("aaaabbc".chars().map(ask));
        crate::block_on(futures_util::future::join(all, async { turns.set_capacity(1) })).unwrap();
        assert_eq!(*served.borrow(), "abcabaa");
    }
}
