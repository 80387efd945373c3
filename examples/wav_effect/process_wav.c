/* Runs an exported amplifier or effect over a 16-bit PCM WAV file. Each channel is a stream.
 *
 *   twogate train regress in.wav --target out.wav -o effect.safetensors
 *   twogate convert effect.safetensors effect.c --settle
 *   cc -O3 -march=native -I. examples/wav_effect/process_wav.c effect.c -o effect
 *   ./effect dry.wav wet.wav
 */
#include <stdio.h>
#include <string.h>

#include "effect.h"

enum { MOST_CHANNELS = 8, BLOCK = 256 };

static unsigned long little_endian(const unsigned char *bytes, int count)
{
    unsigned long value = 0;
    while (count--) value = value << 8 | bytes[count];
    return value;
}

static int pass_on(FILE *in, FILE *out, unsigned char *bytes, size_t count)
{
    return fread(bytes, 1, count, in) == count && fwrite(bytes, 1, count, out) == count;
}

/* Copies all that comes before the samples. Returns the channels, or 0 for an unfit file. */
static size_t copy_header(FILE *in, FILE *out, unsigned long *data_bytes)
{
    unsigned char bytes[16];
    size_t channels = 0;
    if (!pass_on(in, out, bytes, 12) || memcmp(bytes + 8, "WAVE", 4)) return 0;
    while (pass_on(in, out, bytes, 8)) {
        unsigned long size = little_endian(bytes + 4, 4);
        if (!memcmp(bytes, "data", 4)) {
            *data_bytes = size;
            return channels <= MOST_CHANNELS ? channels : 0;
        }
        if (!memcmp(bytes, "fmt ", 4) && size >= 16 && pass_on(in, out, bytes, 16)) {
            channels = little_endian(bytes + 14, 2) == 16 ? little_endian(bytes + 2, 2) : 0;
            size -= 16;
        }
        for (size += size % 2; size && pass_on(in, out, bytes, 1); size--) {}
    }
    return 0;
}

/* Processes one channel of a block in place. Its samples are `stride` bytes apart. */
static void process_channel(effect_state *state, unsigned char *bytes, size_t stride, size_t frames)
{
    float audio[BLOCK];
    for (size_t t = 0; t < frames; t++)
        audio[t] = (float)((long)(little_endian(bytes + t * stride, 2) ^ 0x8000) - 32768) / 32768;
    effect_process(state, audio, audio, frames);
    for (size_t t = 0; t < frames; t++) {
        const float level = audio[t] * 32768 + 32768.5f;
        const long sample = (level > 65535 ? 65535 : level > 0 ? (long)level : 0) ^ 0x8000;
        bytes[t * stride] = (unsigned char)(sample & 0xff);
        bytes[t * stride + 1] = (unsigned char)(sample >> 8);
    }
}

static int fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int count, char **arguments)
{
    if (count != 3 || !strcmp(arguments[1], arguments[2])) return fail("Usage: effect IN.wav OUT.wav");
    FILE *in = fopen(arguments[1], "rb"), *out = in ? fopen(arguments[2], "wb") : NULL;
    if (!out) return fail(in ? "Cannot write the output." : "Cannot read the input.");
    unsigned long left = 0;
    const size_t channels = copy_header(in, out, &left), frame = 2 * channels;
    if (!channels) return fail("Expected a 16-bit PCM WAV file of 1 to 8 channels.");

    effect_state states[MOST_CHANNELS];
    for (size_t c = 0; c < channels; c++) effect_reset(&states[c]);
    unsigned char bytes[BLOCK * 2 * MOST_CHANNELS];
    size_t frames;
    while ((frames = fread(bytes, frame, left / frame < BLOCK ? left / frame : BLOCK, in))) {
        for (size_t c = 0; c < channels; c++) process_channel(&states[c], bytes + 2 * c, frame, frames);
        fwrite(bytes, frame, frames, out);
        left -= frames * frame;
    }
    while (pass_on(in, out, bytes, 1)) {} /* tags after the samples */
    return ferror(out) || fclose(out) ? fail("Cannot write the output.") : 0;
}
