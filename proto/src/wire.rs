//! Walks the fields of a protobuf message without allocating.

use prost::encoding::{WireType, decode_key, decode_varint};

pub(crate) enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// A fixed-width number, whose value no caller needs.
    Fixed,
}

pub(crate) struct NotProtobuf;

/// Takes the next field's number and value off the front of `message`.
#[inline]
pub(crate) fn take_field<'a>(message: &mut &'a [u8]) -> Result<(u32, Value<'a>), NotProtobuf> {
    let (number, wire_type) = decode_key(message).map_err(|_| NotProtobuf)?;
    let value = match wire_type {
        WireType::Varint => Value::Varint(decode_varint(message).map_err(|_| NotProtobuf)?),
        WireType::LengthDelimited => {
            let len = decode_varint(message).map_err(|_| NotProtobuf)?;
            Value::Bytes(take(message, usize::try_from(len).map_err(|_| NotProtobuf)?)?)
        }
        WireType::ThirtyTwoBit => take(message, 4).map(|_| Value::Fixed)?,
        WireType::SixtyFourBit => take(message, 8).map(|_| Value::Fixed)?,
        WireType::StartGroup | WireType::EndGroup => return Err(NotProtobuf),
    };
    Ok((number, value))
}

#[inline]
fn take<'a>(message: &mut &'a [u8], len: usize) -> Result<&'a [u8], NotProtobuf> {
    message.split_off(..len).ok_or(NotProtobuf)
}
