//! Arguments are dropped when, and in the order that, they would be without the attribute.

use std::sync::Mutex;

use async_trait::async_trait;
use futures::executor::block_on;
use ratelimit_runtime::rate_limit;
use ratelimit_runtime::testing::Sandbox;

use crate::Outcome;

type Log = Mutex<Vec<&'static str>>;

struct Noisy<'a>(&'static str, &'a Log);

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(self.0);
    }
}

const ARGUMENTS: [&str; 5] = ["self", "used", "wildcard", "guard", "last"];

macro_rules! methods {
    ($module:ident $(, #[$limit:meta])?) => {
        mod $module {
            use super::*;

            struct Receiver<'a> {
                _held: Noisy<'a>,
            }

            impl Receiver<'_> {
                $(#[$limit])?
                pub fn blocking(self, used: Noisy, _: Noisy, _guard: Noisy, last: Noisy) -> Outcome {
                    let _local = Noisy(used.0, last.1);
                    Ok(())
                }

                $(#[$limit])?
                pub async fn native(self, used: Noisy<'_>, _: Noisy<'_>, _guard: Noisy<'_>, last: Noisy<'_>) -> Outcome {
                    let _local = Noisy(used.0, last.1);
                    Ok(())
                }
            }

            #[async_trait]
            impl Boxed for Receiver<'_> {
                $(#[$limit])?
                async fn boxed(self, used: Noisy<'_>, _: Noisy<'_>, _guard: Noisy<'_>, last: Noisy<'_>) -> Outcome {
                    let _local = Noisy(used.0, last.1);
                    Ok(())
                }
            }

            /// The order of the drops in each of the three methods.
            pub fn orders() -> [Vec<&'static str>; 3] {
                [0, 1, 2].map(|method| {
                    let log = Log::default();
                    let [receiver, a, b, c, d] = ARGUMENTS.map(|name| Noisy(name, &log));
                    let receiver = Receiver { _held: receiver };
                    let _ = match method {
                        0 => receiver.blocking(a, b, c, d),
                        1 => block_on(receiver.native(a, b, c, d)),
                        _ => block_on(receiver.boxed(a, b, c, d)),
                    };
                    log.lock().unwrap().clone()
                })
            }
        }
    };
}

#[async_trait]
trait Boxed {
    async fn boxed(self, a: Noisy<'_>, b: Noisy<'_>, c: Noisy<'_>, d: Noisy<'_>) -> Outcome;
}

methods!(unlimited);
methods!(limited, #[rate_limit(per = "day", limit = 1)]);
methods!(wrapped, #[rate_limit(per = "day", limit = 1, refund_if = Result::is_err)]);

#[test]
fn the_order_is_unchanged_whether_admitted_or_refused() {
    let admitted = unlimited::orders();
    assert_eq!(
        admitted[0],
        ["used", "last", "guard", "wildcard", "used", "self"]
    );
    let refused = admitted.clone().map(|order| order[1..].to_vec());

    let _entered = Sandbox::new().enter();
    for orders in [limited::orders, wrapped::orders] {
        assert_eq!(orders(), admitted);
        assert_eq!(orders(), refused);
    }
}
