//! PostgreSQL's binary format: results out, and parameters in.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray};
use arrow::datatypes::*;
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};

use super::datetime::{DAY, Zone, interval};
use super::numeric_text;
use super::output::{Writer, text_of, text_writer, values, writer};
use super::{Numeric, SqlType, numeric};

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY;
const JSONB_VERSION: u8 = 1;
const NEGATIVE: u16 = 0x4000;

fn fixed<'a, T: ArrowPrimitiveType, const N: usize>(
    array: &'a dyn Array,
    bytes: impl Fn(T::Native) -> [u8; N] + 'a,
) -> Writer<'a> {
    let values = values::<T>(array);
    writer(move |row, out| out.extend_from_slice(&bytes(values[row])))
}

/// Appends a value after its length, or the length -1 for NULL.
pub fn write_framed(array: &dyn Array, write: &Writer, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&(-1_i32).to_be_bytes());
    if array.is_valid(row) {
        write(row, out)?;
        let length = (out.len() - start - 4) as i32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

/// The element of a type that clients see as an array, and the first one's number.
fn listed_element(ty: &SqlType) -> Option<(&SqlType, u32)> {
    if let SqlType::Vector(kind) = ty { Some((kind.element(), 0)) } else { Some((ty.wire_element()?, 1)) }
}

pub fn binary_writer<'a>(array: &'a dyn Array, ty: &'a SqlType, zone: Zone) -> Writer<'a> {
    match ty {
        SqlType::Bool => writer(|row, out| out.push(array.as_boolean().value(row).into())),
        SqlType::Int2 => fixed::<Int16Type, _>(array, i16::to_be_bytes),
        SqlType::Int4 => fixed::<Int32Type, _>(array, i32::to_be_bytes),
        SqlType::Int8 => fixed::<Int64Type, _>(array, i64::to_be_bytes),
        SqlType::Oid | SqlType::Object(_) => fixed::<Int64Type, _>(array, |oid| (oid as u32).to_be_bytes()),
        SqlType::Float4 => fixed::<Float32Type, _>(array, f32::to_be_bytes),
        SqlType::Float8 => fixed::<Float64Type, _>(array, f64::to_be_bytes),
        SqlType::Date => fixed::<Date32Type, _>(array, |days| days.saturating_sub(EPOCH_DAYS).to_be_bytes()),
        SqlType::Time => fixed::<Time64MicrosecondType, _>(array, i64::to_be_bytes),
        SqlType::Timestamp | SqlType::Timestamptz => {
            fixed::<TimestampMicrosecondType, _>(array, |at| at.saturating_sub(EPOCH_MICROS).to_be_bytes())
        }
        SqlType::Interval => writer(|row, out| {
            let value = values::<IntervalMonthDayNanoType>(array)[row];
            out.extend(
                interval::micros(value)
                    .to_be_bytes()
                    .into_iter()
                    .chain(value.days.to_be_bytes())
                    .chain(value.months.to_be_bytes()),
            );
        }),
        SqlType::Numeric(n) if n.is_wide() => {
            let values = values::<Decimal256Type>(array);
            writer(move |row, out| write_wide_numeric(values[row], *n, out))
        }
        SqlType::Numeric(n) => {
            let values = values::<Decimal128Type>(array);
            writer(move |row, out| write_numeric(values[row], *n, out))
        }
        SqlType::Bytea | SqlType::FixedBytes(_) => {
            writer(|row, out| out.extend_from_slice(array.as_binary::<i32>().value(row)))
        }
        SqlType::Uuid => writer(|row, out| out.extend_from_slice(array.as_fixed_size_binary().value(row))),
        SqlType::Flag => writer(|row, out| out.push(array.as_string_view().value(row).bytes().next().unwrap_or(0))),
        SqlType::Jsonb => {
            writer(|row, out| out.extend([JSONB_VERSION].iter().chain(array.as_string_view().value(row).as_bytes())))
        }
        _ if let Some((element, first)) = listed_element(ty) => {
            let lists = array.as_list::<i32>();
            let write = binary_writer(lists.values(), element, zone);
            Box::new(move |row, out| {
                let items = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
                let has_nulls = items.clone().any(|item| lists.values().is_null(item));
                let header = [u32::from(!items.is_empty()), has_nulls.into(), element.oid(), items.len() as u32, first];
                out.extend(header[..if items.is_empty() { 3 } else { 5 }].iter().flat_map(|word| word.to_be_bytes()));
                items.into_iter().try_for_each(|item| write_framed(lists.values(), &write, item, out))
            })
        }
        _ => text_writer(array, ty, zone),
    }
}

/// A count of base-10,000 digits, the first one's weight, the sign, the scale, then the digits.
fn write_numeric(value: i128, ty: Numeric, out: &mut Vec<u8>) {
    // Least significant first. The lowest group is short when the scale is no multiple of four.
    let mut groups = [0_u16; 11];
    let mut count = 0;
    let mut rest = value.unsigned_abs();
    while rest > 0 {
        let width = if count == 0 && !ty.scale.is_multiple_of(4) { ty.scale % 4 } else { 4 };
        let unit = numeric::pow10(width) as u64;
        // Dividing in 128 bits is slow.
        let above = u64::try_from(rest).map_or_else(|_| rest / u128::from(unit), |small| (small / unit).into());
        groups[count] = (rest - above * u128::from(unit)) as u16 * numeric::pow10(4 - width) as u16;
        (count, rest) = (count + 1, above);
    }
    let weight = if count == 0 { 0 } else { count as i16 - 1 - i16::from(ty.scale.div_ceil(4)) };
    let groups = &groups[groups.iter().position(|group| *group != 0).unwrap_or(0)..count];
    write_groups(groups.iter().rev().copied(), weight, value < 0, numeric::trimmed(value, ty).1.into(), out);
}

fn write_wide_numeric(value: i256, ty: Numeric, out: &mut Vec<u8>) {
    let mut text = Vec::new();
    numeric_text::write_wide(value.wrapping_abs(), ty, &mut text);
    let mut parts = text.split(|byte| *byte == b'.');
    let whole = parts.next().unwrap_or_default();
    let fraction = parts.next().unwrap_or_default();
    let group = |digits: &[u8]| digits.iter().fold(0, |group, digit| group * 10 + u16::from(digit - b'0'));
    let decimals = fraction.chunks(4).map(|digits| group(digits) * 10_u16.pow(4 - digits.len() as u32));
    let groups: Vec<_> = whole.rchunks(4).rev().map(group).chain(decimals).collect();
    let first = groups.iter().position(|group| *group != 0).unwrap_or(0);
    let end = groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1);
    let weight = whole.len().div_ceil(4) as i16 - 1 - first as i16;
    write_groups(groups[first..end].iter().copied(), weight, value.is_negative(), fraction.len() as u16, out);
}

fn write_groups(
    groups: impl ExactSizeIterator<Item = u16>,
    weight: i16,
    is_negative: bool,
    scale: u16,
    out: &mut Vec<u8>,
) {
    let header = [groups.len() as u16, weight as u16, if is_negative { NEGATIVE } else { 0 }, scale];
    header.into_iter().chain(groups).for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0
            .split_off(..count)
            .ok_or_else(|| SqlState::INVALID_BINARY.error("a binary parameter is too short for its type"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes(N)?);
        Ok(array)
    }

    fn int2(&mut self) -> Result<i16> {
        self.array().map(i16::from_be_bytes)
    }

    fn int4(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    fn numeric(&mut self) -> Result<String> {
        let count = self.int2()?;
        let weight = i32::from(self.int2()?);
        let sign = self.int2()? as u16;
        let scale = self.int2()?.max(0) as usize;
        if sign & !NEGATIVE != 0 {
            return Err(numeric_text::not_finite());
        }
        let groups = (0..count).map(|_| self.int2()).collect::<Result<Vec<_>>>()?;
        if groups.iter().any(|group| !(0..10_000).contains(group)) {
            fail!(INVALID_BINARY, "invalid digit in a binary numeric parameter");
        }
        let group = |index: i32| {
            format!("{:04}", usize::try_from(index).ok().and_then(|index| groups.get(index)).unwrap_or(&0))
        };
        let whole: String = (0..=weight).map(group).collect();
        let fraction: String = (1..=scale.div_ceil(4) as i32).map(|index| group(weight + index)).collect();
        Ok(format!("{}0{whole}.{}", if sign == NEGATIVE { "-" } else { "" }, &fraction[..scale]))
    }

    fn list(&mut self, element: &SqlType) -> Result<String> {
        let (dimensions, _has_nulls, _element_oid) = (self.int4()?, self.int4()?, self.int4()?);
        let count = match dimensions {
            0 => 0,
            1 => match (self.int4()?, self.int4()?) {
                (count, 1) | (count @ 0, _) => count,
                _ => return Err(super::input::other_lower_bound()),
            },
            _ => return Err(unsupported("an array parameter of several dimensions")),
        };
        let items = (0..count).map(|_| match usize::try_from(self.int4()?) {
            Ok(length) => {
                Ok(format!("\"{}\"", to_text(self.bytes(length)?, element)?.replace('\\', "\\\\").replace('"', "\\\"")))
            }
            Err(_) => Ok("NULL".to_owned()),
        });
        Ok(format!("{{{}}}", items.collect::<Result<Vec<_>>>()?.join(",")))
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| SqlState::INVALID_ENCODING.error("invalid byte sequence for encoding \"UTF8\""))
}

/// Turns a binary parameter into the text that reads back as the same value, so that parameters of
/// both formats take one path through the binder.
pub fn to_text(bytes: &[u8], ty: &SqlType) -> Result<String> {
    fn one<T: ArrowPrimitiveType>(value: T::Native) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::from_value(value, 1))
    }
    let mut input = Input(bytes);
    let shown = |array: ArrayRef| text_of(&text_writer(&array, ty, Zone::UTC), 0);
    let text = match ty {
        SqlType::Bool => shown(Arc::new(BooleanArray::from(vec![input.bytes(1)? != [0]])))?,
        SqlType::Int2 => input.int2()?.to_string(),
        SqlType::Int4 => input.int4()?.to_string(),
        SqlType::Int8 => input.int8()?.to_string(),
        SqlType::Oid | SqlType::Object(_) => (input.int4()? as u32).to_string(),
        SqlType::Numeric(_) => input.numeric()?,
        SqlType::Float4 => shown(one::<Float32Type>(f32::from_be_bytes(input.array()?)))?,
        SqlType::Float8 => shown(one::<Float64Type>(f64::from_be_bytes(input.array()?)))?,
        SqlType::Date => shown(one::<Date32Type>(input.int4()?.saturating_add(EPOCH_DAYS)))?,
        SqlType::Time => {
            shown(one::<Time64MicrosecondType>(input.int8().map(|time| if time < 0 { i64::MAX } else { time })?))?
        }
        SqlType::Timestamp | SqlType::Timestamptz => {
            shown(one::<TimestampMicrosecondType>(input.int8()?.saturating_add(EPOCH_MICROS)))?
        }
        SqlType::Interval => {
            let (micros, days, months) = (input.int8()?, input.int4()?, input.int4()?);
            shown(one::<IntervalMonthDayNanoType>(interval::new(months.into(), days.into(), micros)?))?
        }
        SqlType::Bytea | SqlType::FixedBytes(_) => shown(Arc::new(BinaryArray::from(vec![input.bytes(bytes.len())?])))?,
        SqlType::Uuid => shown(Arc::new(FixedSizeBinaryArray::try_from_iter([input.bytes(16)?].into_iter())?))?,
        SqlType::Array(element) if ty.wire_element().is_some() => input.list(element)?,
        SqlType::Jsonb if input.bytes(1)? != [JSONB_VERSION] => {
            fail!(INVALID_BINARY, "unsupported jsonb version number")
        }
        SqlType::Jsonb => utf8(input.bytes(bytes.len() - 1)?)?.to_owned(),
        _ => utf8(input.bytes(bytes.len())?)?.to_owned(),
    };
    if !input.0.is_empty() {
        fail!(INVALID_BINARY, "a binary parameter is too long for type {}", ty.name());
    }
    Ok(text)
}
