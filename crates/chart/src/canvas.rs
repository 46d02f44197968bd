//! Shapes and text, measured in points, and their encoding as a PNG.

use std::fmt::Display;
use std::sync::LazyLock;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::register_font;

use crate::Error;

const WHITE: RGBColor = RGBColor(255, 255, 255);
pub const INK: RGBColor = RGBColor(24, 24, 24);
pub const GREY: RGBColor = RGBColor(101, 101, 101);
pub const RULE: RGBColor = RGBColor(220, 220, 220);
pub const BLUE: RGBColor = RGBColor(20, 90, 200);
pub const RED: RGBColor = RGBColor(205, 35, 35);
pub const GREEN: RGBColor = RGBColor(0, 125, 80);

/// The pixels in a point.
const SCALE: f64 = 3.0;

pub type Point = (f64, f64);

pub struct Canvas<'a>(DrawingArea<BitMapBackend<'a>, Shift>);

impl Canvas<'_> {
    pub fn rectangle(&self, from: Point, to: Point, colour: RGBColor) -> Result<(), Error> {
        self.0.draw(&Rectangle::new([pixel(from), pixel(to)], colour.filled())).map_err(failed)
    }

    pub fn line(&self, from: Point, to: Point, thickness: f64, colour: RGBColor) -> Result<(), Error> {
        let style = colour.stroke_width((thickness * SCALE) as u32);
        self.0.draw(&PathElement::new([pixel(from), pixel(to)], style)).map_err(failed)
    }

    pub fn dot(&self, at: Point, radius: f64, colour: RGBColor) -> Result<(), Error> {
        self.0.draw(&Circle::new(pixel(at), (radius * SCALE).round() as i32, colour.filled())).map_err(failed)
    }

    /// Writes text that starts at `x`, with the middle of its digits at `y`.
    pub fn text(&self, text: &str, (x, y): Point, size: f64, colour: RGBColor) -> Result<(), Error> {
        self.0.draw_text(text, &font(size).color(&colour), pixel((x, y - 0.19 * size))).map_err(failed)
    }
}

fn pixel((x, y): Point) -> (i32, i32) {
    ((x * SCALE).round() as i32, (y * SCALE).round() as i32)
}

fn failed(cause: impl Display) -> Error {
    Error(format!("The renderer failed: {cause}."))
}

fn font(size: f64) -> FontDesc<'static> {
    static FAMILY: LazyLock<&str> = LazyLock::new(|| {
        // If this fails, so does the first text that is drawn, which reports it.
        let _ = register_font("loopbot", FontStyle::Normal, dejavu::sans_condensed::bold());
        "loopbot"
    });
    (*FAMILY, size * SCALE).into_font()
}

pub fn width(text: &str, size: f64) -> f64 {
    font(size).box_size(text).map_or(0.0, |(width, _)| f64::from(width) / SCALE)
}

/// The text on one line. If it is too wide it loses its middle, because the end of a path tells it from the others.
pub fn fit(text: &str, size: f64, room: f64) -> String {
    let letters: Vec<char> = text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    let keep = |count: usize| -> String {
        let ellipsis = (count < letters.len()).then_some(&'…');
        letters[..count.div_ceil(2)].iter().chain(ellipsis).chain(&letters[letters.len() - count / 2..]).collect()
    };
    (0..=letters.len().min(80)).rev().map(keep).find(|text| width(text, size) <= room).unwrap_or_default()
}

/// Draws on a white picture and encodes it. A palette of sixteen colours keeps the file small.
pub fn render(width: f64, height: f64, draw: impl FnOnce(&Canvas) -> Result<(), Error>) -> Result<Vec<u8>, Error> {
    let (width, height) = ((width * SCALE) as u32, (height * SCALE) as u32);
    let mut pixels = vec![255; (width * height * 3) as usize];
    draw(&Canvas(BitMapBackend::with_buffer(&mut pixels, (width, height)).into_drawing_area()))?;

    // Each ink has two tints, which smooth the edges of the text.
    let tint = |RGBColor(r, g, b), thirds: u16| [r, g, b].map(|part| 255 - (u16::from(255 - part) * thirds / 3) as u8);
    let mut palette = vec![tint(WHITE, 3), tint(RULE, 3)];
    palette.extend([INK, BLUE, RED, GREEN].into_iter().flat_map(|ink| [1, 2, 3].map(|thirds| tint(ink, thirds))));
    let mut previous = ([255; 3], 0);
    let mut nearest = |colour: [u8; 3]| {
        if colour != previous.0 {
            let distance = |to: [u8; 3]| (0..3).map(|i| u32::from(to[i].abs_diff(colour[i])).pow(2)).sum::<u32>();
            previous = (colour, (0..palette.len()).min_by_key(|&index| distance(palette[index])).unwrap_or(0) as u8);
        }
        previous.1
    };
    // Two pixels share a byte, and the width is even.
    let pairs = pixels.as_chunks::<3>().0.as_chunks::<2>().0;
    let indices: Vec<u8> = pairs.iter().map(|&[first, second]| nearest(first) << 4 | nearest(second)).collect();

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::Four);
    encoder.set_palette(palette.concat());
    encoder.set_compression(png::Compression::High);
    encoder.set_filter(png::Filter::Up);
    let mut writer = encoder.write_header().map_err(failed)?;
    writer.write_image_data(&indices).map_err(failed)?;
    writer.finish().map_err(failed)?;
    Ok(file)
}
