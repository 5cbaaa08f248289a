//! `CREATE`, `ALTER` and `DROP SUBSCRIPTION`

use tarn_common::Result;
use tarn_common::access::Key;
use tarn_common::error::fail;
use tarn_parser::{Subscription, SubscriptionAction};
use tarn_sources::replication::Publisher;
use tarn_storage::Transaction;

use super::Definition;
use super::tables::Tables;
use crate::command::{Done, check_name};
use crate::session::lifecycle::Job;

/// PostgreSQL takes only lower-case letters, digits and underscores.
fn new_slot(name: &str) -> String {
    let plain: String = name.chars().filter(|c| matches!(c, 'a'..='z' | '0'..='9' | '_')).take(40).collect();
    format!("tarn_{plain}_{:016x}", rand::random::<u64>())
}

impl Job {
    pub(in crate::session) async fn subscription(
        &self,
        transaction: &mut Transaction,
        statement: &Subscription,
    ) -> Result<Done> {
        let Subscription { name, action } = statement;
        self.statement_context.caller.check_is_superuser("manage subscriptions")?;
        let records = transaction.state().records.clone();
        let missing = format!("subscription \"{name}\" does not exist");
        let mut definition = match (Key::Subscription(name).get::<Definition>(&records)?, action) {
            (Some(_), SubscriptionAction::Create { .. }) => {
                fail!(DUPLICATE_OBJECT, "subscription \"{name}\" already exists")
            }
            (Some(definition), _) => definition,
            (None, SubscriptionAction::Create { publications, schema, is_enabled, .. }) => Definition {
                url: String::new(),
                publications: publications.clone(),
                schema: schema.clone(),
                slot: Some(new_slot(name)),
                is_enabled: *is_enabled,
                pause: None,
                copies: 0,
                tables: Vec::new(),
            },
            (None, SubscriptionAction::Drop { if_exists: true }) => {
                return Ok(Done::skipping(statement.tag(), missing));
            }
            (None, _) => fail!(UNKNOWN_OBJECT, "{missing}"),
        };
        let mut url: String = Key::Publisher(name).get(&records)?.unwrap_or_default();
        if let SubscriptionAction::Create { address, .. } | SubscriptionAction::Connection(address) = action {
            (url, definition.url, definition.pause) = (address.url_with_password(), address.to_string(), None);
            Key::Publisher(name).put(transaction, &url)?;
        }
        match action {
            SubscriptionAction::Create { .. } | SubscriptionAction::Refresh => {
                check_name(name)?;
                let describe = async { Publisher::connect(&url).await?.tables(&definition.publications).await };
                let published = self.interrupt.guard(describe).await?;
                Tables { job: self, transaction }.provide(&mut definition, published).await?;
                definition.slot.get_or_insert_with(|| new_slot(name));
                (definition.pause, definition.copies) = (None, definition.copies.wrapping_add(1));
                Key::Position(name).remove(transaction);
            }
            SubscriptionAction::Enable(true) if definition.slot.is_none() => {
                fail!(WRONG_STATE, "subscription \"{name}\" has no slot; REFRESH PUBLICATION gives it a new one")
            }
            SubscriptionAction::Enable(is_enabled) => (definition.is_enabled, definition.pause) = (*is_enabled, None),
            SubscriptionAction::Connection(_) => {}
            SubscriptionAction::ForgetSlot => definition.slot = None,
            SubscriptionAction::Drop { .. } => {
                if let Some(slot) = &definition.slot {
                    if self.block.is_some() {
                        fail!(WRONG_STATE, "DROP SUBSCRIPTION cannot run inside a transaction block");
                    }
                    let hint = format!(
                        "Its slot {slot} would keep the publisher's log for ever. To drop that yourself, first run \
                         ALTER SUBSCRIPTION ... SET (slot_name = NONE)."
                    );
                    let drop = async { Publisher::connect(&url).await?.drop_slot(slot).await };
                    self.interrupt.guard(drop).await.map_err(|error| error.with_hint(hint))?;
                }
                [Key::Subscription(name), Key::Publisher(name), Key::Position(name)]
                    .into_iter()
                    .for_each(|key| key.remove(transaction));
                return Ok(Done::new(statement.tag()));
            }
        }
        Key::Subscription(name).put(transaction, &definition)?;
        Ok(Done::new(statement.tag()))
    }
}
