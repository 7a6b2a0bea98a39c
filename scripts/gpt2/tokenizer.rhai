// GPT-2's byte-level BPE. Functions take its tables as `this`, since an argument would be copied.

export const END_OF_TEXT = "<|endoftext|>";

// Gives a map with the methods `encode` and `decode`.
fn open(folder) {
    let vocabulary;
    let merges;
    if file_exists(`${folder}/vocab.json`) || !file_exists(`${folder}/tokenizer.json`) {
        vocabulary = load(`${folder}/vocab.json`);
        merges = read_text(`${folder}/merges.txt`).split("\n");
    } else {
        let model = load(`${folder}/tokenizer.json`).model;
        vocabulary = model.vocab;
        merges = model.merges.map(|pair| if type_of(pair) == "array" { `${pair[0]} ${pair[1]}` } else { pair });
    }
    let ranks = #{};
    for (pair, rank) in merges { pair.trim(); ranks[pair] = rank; }
    let spellings = #{};
    for spelling in vocabulary.keys() { spellings[`${vocabulary[spelling]}`] = spelling; }

    // Each byte is spelt by a visible character: its own if it has one, or else the next free one from 256.
    let letters = [];
    let free = 256;
    for byte in 0..256 {
        let is_visible = byte in 33..=126 || (byte in 161..=255 && byte != 173);
        letters.push(from_code(if is_visible { byte } else { free }));
        if !is_visible { free += 1; }
    }
    #{
        vocabulary: take(vocabulary), ranks: take(ranks), spellings: take(spellings), letters: letters,
        unfinished: blob(), encode: |text| this.ids_of(text), decode: |id| this.text_of(id),
    }
}

// By way of UTF-8, for a code below 2048.
fn from_code(code) {
    let bytes = blob();
    for byte in if code < 128 { [code] } else { [0xc0 | code >> 6, 0x80 | code & 63] } { bytes.push(byte); }
    bytes.as_string()[0]
}

fn kind_of(character) {
    let category = char_category(character)[0];
    if category == 'Z' || character in "\t\n\x0b\x0c\r\x85" { ' ' } else if category in "LN" { category } else { '.' }
}

// Where the word that begins at `start` ends: a contraction, a run of one kind with the space before it, or spaces.
fn word_end(start) {
    for ending in ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"] {
        if this.extract(start, ending.len()) == ending.to_chars() { return start + ending.len(); }
    }
    let end = if this[start] == ' ' && start + 1 < this.len() { start + 1 } else { start };
    let kind = kind_of(this[end]);
    while end < this.len() && kind_of(this[end]) == kind { end += 1; }
    // The last of several spaces belongs to the next word.
    if kind == ' ' && end < this.len() && end > start + 1 { end - 1 } else { end }
}

fn ids_of_word(word) {
    let pieces = [];
    for byte in word.to_blob().to_array() { pieces.push(`${this.letters[byte]}`); }
    loop {
        let best = -1;
        let best_rank = inf;
        for at in 1..pieces.len() {
            let rank = this.ranks[`${pieces[at - 1]} ${pieces[at]}`] ?? inf;
            if rank < best_rank { best = at; best_rank = rank; }
        }
        if best < 0 { break; }
        let second = pieces.remove(best);
        pieces[best - 1] += second;
    }
    let ids = [];
    for piece in pieces { ids.push(this.vocabulary[piece] ?? throw `the vocabulary lacks "${piece}"`); }
    ids
}

fn ids_of(text) {
    let ids = [];
    for (part, number) in text.split(global::END_OF_TEXT) {
        if number > 0 { ids.push(this.vocabulary[global::END_OF_TEXT]); }
        let characters = part.to_chars();
        let start = 0;
        while start < characters.len() {
            let end = characters.word_end(start);
            ids += this.ids_of_word(characters.extract(start..end).reduce(|word, next| word + next, ""));
            start = end;
        }
    }
    ids
}

// The text that a token completes. It may end within a character, whose first bytes then wait for the next.
fn text_of(id) {
    for letter in this.spellings[`${id}`] ?? "" { this.unfinished.push(this.letters.index_of(letter)); }
    let whole = this.unfinished.len();
    for back in 1..=min(3, whole) {
        let byte = this.unfinished[-back];
        if byte >= [0xc0, 0xe0, 0xf0][back - 1] { whole -= back; }
        if byte < 0x80 || byte >= 0xc0 { break; }
    }
    let text = this.unfinished.extract(0, whole).as_string();
    this.unfinished = this.unfinished.extract(whole);
    text
}
