//! The limit on a listener's connections.

use std::collections::HashMap;
use std::net::IpAddr;

use parking_lot::Mutex;

use super::Refusal;

pub struct ConnectionLimit {
    /// The setting or limit that a refusal names.
    name: &'static str,
    most: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// It counts against the limit until it is dropped.
pub struct Admitted<'l> {
    limit: &'l ConnectionLimit,
    address: IpAddr,
}

impl ConnectionLimit {
    pub fn new(name: &'static str, most: usize) -> Self {
        Self { name, most, open: Mutex::default() }
    }

    /// One address may have three quarters of the connections, so that it cannot shut out the others. A
    /// trusted proxy stands for many clients, and may have all.
    pub fn admit(&self, address: IpAddr, is_trusted_proxy: bool) -> Result<Admitted<'_>, Refusal> {
        let mut open = self.open.lock();
        let own = open.by_address.get(&address).copied().unwrap_or(0);
        if open.all >= self.most || (!is_trusted_proxy && own >= self.most - self.most / 4) {
            return Err(Refusal::TooManyConnections(self.name));
        }
        open.all += 1;
        open.by_address.insert(address, own + 1);
        Ok(Admitted { limit: self, address })
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        let mut open = self.limit.open.lock();
        open.all -= 1;
        match open.by_address.get_mut(&self.address) {
            Some(own) if *own > 1 => *own -= 1,
            _ => _ = open.by_address.remove(&self.address),
        }
    }
}
