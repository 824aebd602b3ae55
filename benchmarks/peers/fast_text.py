"""gensim's fastText from a file, with fastText's defaults. Usage: CORPUS OUTPUT THREADS"""

import sys

from gensim.models.fasttext import FastText, save_facebook_model

if __name__ == "__main__":
    corpus_path, output_path, thread_count = sys.argv[1:]
    model = FastText(
        corpus_file=corpus_path,
        sg=1,
        vector_size=300,
        window=5,
        min_count=10,
        alpha=0.05,
        sample=1e-4,
        min_n=3,
        max_n=6,
        bucket=500_000,
        epochs=5,
        workers=int(thread_count),
    )
    save_facebook_model(model, output_path)
