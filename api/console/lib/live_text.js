// A running Turn's text, from chunks and deltas that overlap. Their offsets count UTF-8 bytes.

const MAX_EARLY_PIECES = 2000;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class LiveText {
  text = "";
  #sizeBytes = 0;
  /** After a reload, deltas run ahead of the durable text until a chunk closes the gap. */
  #early = [];

  add(piece) {
    const pieces = [piece, ...this.#early].sort((a, b) => a.offset - b.offset);
    this.#early = pieces.filter((each) => !this.#join(each)).slice(-MAX_EARLY_PIECES);
  }

  #join({ offset, text }) {
    if (offset > this.#sizeBytes) return false;
    const fresh = encoder.encode(text).subarray(this.#sizeBytes - offset);
    this.text += decoder.decode(fresh);
    this.#sizeBytes += fresh.length;
    return true;
  }

  /** What is left once these replies, which the transcript already shows, are taken off its front. */
  beyond(replies) {
    let rest = this.text.trimStart();
    for (const reply of replies.map((each) => each.trim())) {
      if (rest.startsWith(reply)) rest = rest.slice(reply.length).trimStart();
      else if (reply.startsWith(rest)) return "";
    }
    return rest;
  }
}
