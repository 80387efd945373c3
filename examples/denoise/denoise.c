/* Denoises speech with gtcrn.c, which `twogate convert gtcrn.onnx gtcrn.c` writes.
 *
 *     cc -O2 -march=native -I. denoise.c gtcrn.c -lm -o denoise
 *     ./denoise noisy.wav denoised.wav [clean.wav]
 *
 * The files are 16-bit mono at 16 kHz. Given the clean speech, it reports the gain in SNR. */
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gtcrn.h"

enum { RATE = 16000, FRAME = 512, HOP = FRAME / 2, BINS = FRAME / 2 + 1 };
static const double PI = 3.14159265358979323846;

static void fail(const char *problem, const char *path)
{
    fprintf(stderr, "%s: %s\n", path, problem);
    exit(1);
}

/* ---- WAV files, which are little-endian ---- */

static unsigned long get(FILE *file, int bytes)
{
    unsigned long value = 0;
    for (int i = 0; i < bytes; i++) value |= (unsigned long)(fgetc(file) & 0xff) << 8 * i;
    return value;
}

static void put(FILE *file, unsigned long value, int bytes)
{
    for (int i = 0; i < bytes; i++) fputc((int)(value >> 8 * i & 0xff), file);
}

/* Opens a file at its first sample, and gives how many it declares. */
static FILE *open_wav(const char *path, unsigned long *samples)
{
    FILE *file = fopen(path, "rb");
    char tag[12];
    int suits = 0;
    if (!file) fail("cannot be read", path);
    const int is_wav = fread(tag, 1, 12, file) == 12 && !memcmp(tag + 8, "WAVE", 4);
    while (is_wav && fread(tag, 1, 4, file) == 4) {
        const unsigned long size = get(file, 4);
        const long next = ftell(file) + (long)(size + size % 2);
        *samples = size / 2;
        if (suits && !memcmp(tag, "data", 4)) return file;
        if (!memcmp(tag, "fmt ", 4)) {
            get(file, 2); /* the kind of coding, which the bits per sample give away */
            suits = get(file, 2) == 1 && get(file, 4) == RATE && get(file, 4) == 2 * RATE;
        }
        fseek(file, next, SEEK_SET);
    }
    fail("expected a WAV file of 16 bits, one channel and 16 kHz; convert it first", path);
    return NULL;
}

static void write_header(FILE *file, unsigned long samples)
{
    fputs("RIFF", file), put(file, 36 + 2 * samples, 4), fputs("WAVEfmt ", file), put(file, 16, 4);
    put(file, 1, 2), put(file, 1, 2), put(file, RATE, 4), put(file, 2 * RATE, 4);
    put(file, 2, 2), put(file, 16, 2), fputs("data", file), put(file, 2 * samples, 4);
}

static double read_sample(FILE *file)
{
    const long sample = (long)(get(file, 2) ^ 0x8000) - 32768;
    return feof(file) ? 0 : (double)sample / 32768;
}

/* ---- The short-time Fourier transform ---- */

/* In place, by halves. `sign` is -1 for the transform, and 1 for its inverse times `size`. */
static void fft(double complex *x, int size, int sign)
{
    double complex halves[2][FRAME / 2];
    if (size == 1) return;
    for (int i = 0; i < size; i++) halves[i % 2][i / 2] = x[i];
    fft(halves[0], size / 2, sign);
    fft(halves[1], size / 2, sign);
    for (int k = 0; k < size / 2; k++) {
        const double complex turned = cexp(sign * 2 * PI * k / size * (double complex)I) * halves[1][k];
        x[k] = halves[0][k] + turned;
        x[k + size / 2] = halves[0][k] - turned;
    }
}

/* The root of a Hann window. Applied before and after, its overlapping halves add up to 1. */
static double window(int i) { return sin(PI * i / FRAME); }

/* Adds the denoised `frame` to `sum`. */
static void denoise_frame(gtcrn_state *state, const double *frame, double *sum)
{
    double complex x[FRAME];
    float noisy[BINS][2], denoised[BINS][2];
    for (int i = 0; i < FRAME; i++) x[i] = frame[i] * window(i);
    fft(x, FRAME, -1);
    for (int k = 0; k < BINS; k++) noisy[k][0] = (float)creal(x[k]), noisy[k][1] = (float)cimag(x[k]);

    gtcrn_step(state, &noisy[0][0], &denoised[0][0]);

    for (int k = 0; k < BINS; k++) x[k] = (double)denoised[k][0] + (double)denoised[k][1] * (double complex)I;
    for (int k = BINS; k < FRAME; k++) x[k] = conj(x[FRAME - k]);
    fft(x, FRAME, 1);
    for (int i = 0; i < FRAME; i++) sum[i] += creal(x[i]) / FRAME * window(i);
}

int main(int count, char **paths)
{
    if (count < 3 || count > 4) fail("denoise NOISY.wav OUT.wav [CLEAN.wav]", "usage");
    if (!strcmp(paths[2], paths[1]) || (count == 4 && !strcmp(paths[2], paths[3])))
        fail("is also an input; choose another name", paths[2]);
    unsigned long declared, clean_samples, taken = 0, written = 0;
    FILE *in = open_wav(paths[1], &declared);
    FILE *clean = count == 4 ? open_wav(paths[3], &clean_samples) : NULL;
    FILE *out = fopen(paths[2], "wb");
    if (!out) fail("cannot be written", paths[2]);
    write_header(out, 0);

    static gtcrn_state state;
    double frame[FRAME] = {0}, sum[FRAME] = {0}, speech = 0, noise_before = 0, noise_after = 0;
    gtcrn_reset(&state);
    for (int first = 1; first || written < taken; first = 0) {
        for (int i = HOP; i < FRAME; i++) {
            frame[i] = taken < declared ? read_sample(in) : 0;
            taken += taken < declared && !feof(in);
        }
        denoise_frame(&state, frame, sum);
        /* The older half of the sum is now complete. The very first lies before the file. */
        for (int i = 0; !first && i < HOP && written < taken; i++, written++) {
            put(out, (unsigned long)lrint(fmax(-32768, fmin(32767, sum[i] * 32768))), 2);
            const double right = clean && written < clean_samples ? read_sample(clean) : 0;
            speech += right * right;
            noise_before += (frame[i] - right) * (frame[i] - right);
            noise_after += (sum[i] - right) * (sum[i] - right);
        }
        for (int i = 0; i < HOP; i++) frame[i] = frame[HOP + i], sum[i] = sum[HOP + i], sum[HOP + i] = 0;
    }
    rewind(out);
    write_header(out, written);
    if (ferror(out) || fclose(out)) fail("cannot be written", paths[2]);
    if (clean) {
        const double before = 10 * log10(speech / noise_before), after = 10 * log10(speech / noise_after);
        printf("SNR: %.1f dB before, %.1f dB after, a gain of %.1f dB\n", before, after, after - before);
    }
    return 0;
}
