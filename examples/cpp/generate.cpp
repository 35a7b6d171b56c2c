// Continues a list of token ids, printing each new one as it comes.

#include <noria/engine.h>

#include <iostream>
#include <string>

int main(int count, char** arguments) {
  if (count < 3) {
    std::cerr << "usage: generate MODEL_FOLDER TOKEN_ID...\n";
    return 2;
  }
  try {
    noria::Engine engine(arguments[1], {.memory = size_t{1} << 30});

    noria::Request request;
    for (int i = 2; i < count; ++i) request.prompt.push_back(std::stoi(arguments[i]));
    request.max_tokens = 16;
    request.sampling.temperature = 0;

    const auto id = engine.submit(request);
    for (noria::Answer news; news.finish == noria::Finish::not_yet;) {
      engine.step();
      news = engine.take(id);
      for (const noria::Token token : news.tokens) std::cout << token << ' ' << std::flush;
    }
    std::cout << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
