//! `COMMENT ON`. A table's and a column's comments go where other engines look for them.

use tarn_binder::Environment;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_parser::{Comment, ObjectType};
use tarn_storage::{Relation, Transaction};

use super::Done;

pub(crate) fn comment(environment: &Environment, transaction: &mut Transaction, statement: &Comment) -> Result<Done> {
    let (Comment { kind, name: written, column, text }, state) = (statement, &environment.context.objects.state);
    if *kind == Some(ObjectType::Schema) {
        if !state.schemas.contains(&written.name) {
            fail!(UNKNOWN_SCHEMA, "schema \"{written}\" does not exist");
        }
        let caller = environment.context.caller();
        caller.check_owns(caller.rules.schema(&written.name), format!("schema {written}"))?;
        transaction.comment_on_schema(&written.name, text.clone());
        return Ok(Done::new("COMMENT"));
    }
    let name = environment.resolve(written)?;
    super::access::check_owns(environment, &name)?;
    let position_among = |mut names: std::slice::Iter<String>| match column {
        None => Ok(0),
        Some(column) => match names.position(|own| own == column) {
            Some(position) => Result::<_>::Ok(position + 1),
            None => fail!(UNKNOWN_COLUMN, "column \"{column}\" of relation \"{}\" does not exist", name.name),
        },
    };
    match (state.relations.get(&name), kind) {
        (Some(relation), Some(kind)) if ObjectType::of(relation) != *kind => {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {}", name.name, kind.words())
        }
        (Some(Relation::View(view)), _) => {
            let position = position_among(view.columns.iter())?;
            let mut view = (**view).clone();
            view.comments.remove(&position);
            view.comments.extend(text.clone().map(|text| (position, text)));
            transaction.put_view(name, view);
        }
        _ => {
            let mut table = environment.load_table(&name)?;
            let mut schema = table.schema().clone();
            match position_among(schema.fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>().iter())? {
                0 => {
                    table.properties_mut()?.remove("comment");
                    table.properties_mut()?.extend(text.clone().map(|text| ("comment".to_owned(), text)));
                }
                position => {
                    schema.fields[position - 1].set_doc(text.as_deref());
                    table.set_schema(schema)?;
                }
            }
            transaction.put_table(table);
        }
    }
    Ok(Done::new("COMMENT"))
}
